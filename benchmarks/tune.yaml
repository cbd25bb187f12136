# The search behind the classification defaults of the `quick` preset. It scores on validation data only.
#
#     clbench sweep benchmarks/tune.yaml --out runs/tuning [--data-dir DIR] [--strategy A,B]

schema: 1
tune: true
streams: mixed
# Its two tasks with short texts: as many steps per task as a real run, at a third of the tokens.
orders: [[sst2, trec]]
settings:
  eval_size: 300

# Each strategy's most sensitive setting. A regulariser keeps the learning rate of its base method.
# Three values, and a fourth where the best was at an edge and led by more than a point.
grids:
  - strategies: [finetune, replay, joint]
    settings:
      lr: [5e-5, 1.5e-4, 5e-4]
  - strategies: [dlepm, lora, adapter_fusion]
    settings:
      lr: [1e-3, 3e-3, 1e-2]
  - strategies: [l2p]
    settings:
      lr: [3e-3, 1e-2, 3e-2, 1e-1]
  - strategies: [lda, ewc, olora, ella]
    settings:
      lda.shrinkage: [0.1, 0.3, 0.7]
      ewc.strength: [1e2, 1e4, 1e6, 1e8]
      olora.strength: [0.005, 0.05, 0.5]
      ella.strength: [1, 1e2, 1e4]
