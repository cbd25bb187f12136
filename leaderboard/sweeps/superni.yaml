# The two orders that continual-learning papers use. Nothing here is tuned.
schema: 1
streams: [superni]
strategies: [finetune, lora, olora, replay, experts]
orders:
  - [task1572, task363, task1290, task181, task002, task1510, task639, task1729,
     task073, task1590, task748, task511, task591, task1687, task875]
  - [task748, task073, task1590, task639, task1572, task1687, task591, task363,
     task1510, task1729, task181, task511, task002, task1290, task875]
