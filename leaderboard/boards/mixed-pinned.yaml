schema: 1
description: Three unrelated tasks, each with classes of its own, scored without task identity.
stream: mixed-pinned
model: sentence-transformers/all-MiniLM-L6-v2
settings: {train_size: 480, eval_size: 400, epochs: 1, max_length: 64}
trials: 6
runs:
  - {seed: 42, order: [sst2, ag-news, trec]}
  - {seed: 123, order: [ag-news, trec, sst2]}
  - {seed: 2023, order: [trec, sst2, ag-news]}
