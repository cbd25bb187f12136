schema: 1
streams: [banking77]
data_dir: samples/hub
strategies: [lda, dlepm, experts]
