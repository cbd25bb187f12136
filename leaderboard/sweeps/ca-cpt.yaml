# Does CA-CPT forget less than plain training that has learned as much? benchmarks/plot_rates.py reads the runs.
schema: 1
streams: [shift]
orders: [basque]
seeds: [42, 123, 2023]
grids:
  - model: EleutherAI/pythia-14m
    strategies: [cpt, cacpt]
    settings: {lr: [3e-6, 1e-5, 3e-5, 1e-4], train_size: 160, eval_size: 20}
  - model: HuggingFaceTB/SmolLM2-135M-Instruct
    strategies: [cpt, cacpt]
    settings: {lr: [3e-5, 1e-4, 3e-4, 1e-3], train_size: 48, eval_size: 8}
  # Near these rates `cpt` learns as much as `cacpt` does above. A straight line between distant rates would
  # overstate its forgetting, because the curve bends upwards.
  - model: EleutherAI/pythia-14m
    strategies: [cpt]
    settings: {lr: [8e-6, 2.3e-5, 7e-5], train_size: 160, eval_size: 20}
  - model: HuggingFaceTB/SmolLM2-135M-Instruct
    strategies: [cpt]
    settings: {lr: 2e-4, train_size: 48, eval_size: 8}
  - model: HuggingFaceTB/SmolLM2-135M-Instruct
    strategies: [llama_pro, cacpt+llama_pro]
    settings: {lr: 3e-3, train_size: 48, eval_size: 8}
