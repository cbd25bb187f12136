# The search behind the language-modelling defaults of the `quick` preset. It scores on validation data only.
#
#     clbench sweep benchmarks/tune-language.yaml --out runs/tuning [--strategy A,B]

schema: 1
tune: true
streams: domains
orders: [[government, code]]

# As in tune.yaml: three values of the most sensitive setting. A regulariser keeps its base method's rate.
grids:
  - strategies: [cpt, cacpt]
    settings:
      lr: [2e-5, 5e-5, 1e-4]
  - strategies: [llama_pro]
    settings:
      lr: [1e-4, 3e-4, 1e-3]
  - strategies: [lora]
    settings:
      lr: [1e-3, 3e-3, 1e-2]
  - strategies: [ewc, olora, ella]
    settings:
      ewc.strength: [1e2, 1e4, 1e6]
      olora.strength: [0.005, 0.05, 0.5]
      ella.strength: [1, 1e2, 1e4]
