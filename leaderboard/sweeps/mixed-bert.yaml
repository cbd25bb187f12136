schema: 1
streams: [mixed]
data_dir: samples/hub
model: google-bert/bert-base-uncased
strategies: [experts]
settings: {train_size: 2000, epochs: 2, lr: 2e-3, experts.pooled_rows: 1e9}
