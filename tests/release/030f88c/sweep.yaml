schema: 1
streams: [labelled.yaml]
seeds: [1, 2]
orders: [[b, a]]
grids:
  - strategies: [finetune, ewc]
    settings:
      ewc.strength: [1e2, 1e4]
  - strategies: [cacpt]
    streams: [language.yaml]
    seeds: [1]
    orders: [[sea, farm]]
    settings:
      cacpt.rules: [[metadata, sequential]]
