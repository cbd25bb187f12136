# Does a strategy forget less only because it learns less?
schema: 1
streams: [samples/corpora]
orders: [basque]
strategies: [cpt, cacpt, replay, anchor]
settings:
  lr: [1e-4, 2e-4, 4e-4]
  eval_size: 32
  dropout: false
