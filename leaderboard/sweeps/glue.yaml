schema: 1
streams: [glue]
data_dir: samples/hub
seeds: [42, 123, 2023]
strategies: [finetune, ewc, replay, l2p, dlepm, lda, experts]
