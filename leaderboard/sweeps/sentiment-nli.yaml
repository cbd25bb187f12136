schema: 1
streams: [sentiment, nli]
data_dir: samples/hub
seeds: [42, 123, 2023]
strategies: [ewc, replay, adapter_fusion, l2p, ella, dlepm, lora, lda, experts]
