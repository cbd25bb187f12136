schema: 1
streams: [mixed]
data_dir: samples/hub
seeds: [42, 123, 2023]
grids:
  - strategies: [finetune, joint, replay, ewc, lora, olora, ella, l2p, adapter_fusion, lda, dlepm, experts]
  - strategies: [dlepm]
    settings: {dlepm.literal: true}
  - strategies: [dlepm]
    seeds: [42]
    settings: {dlepm.routing: false}
  - strategies: [dlepm]
    seeds: [42]
    settings: {dlepm.prototypes: false}
