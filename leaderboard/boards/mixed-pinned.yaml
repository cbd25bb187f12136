schema: 1
description: Three unrelated tasks, each with classes of its own.
stream: mixed-pinned
model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
settings: {train_size: 480, eval_size: 400, epochs: 1, max_length: 64}
trials: 6
runs:
  - {seed: 42, order: [sst2, ag-news, trec]}
  - {seed: 123, order: [ag-news, trec, sst2]}
  - {seed: 2023, order: [trec, sst2, ag-news]}
