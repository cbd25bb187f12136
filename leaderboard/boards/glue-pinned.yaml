schema: 1
description: Eight tasks on sentences and pairs of them.
stream: glue-pinned
model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
settings: {train_size: 320, eval_size: 200, epochs: 1, max_length: 96}
trials: 6
runs:
  - {seed: 42, order: [mnli, cb, wic, copa, qqp, boolq, rte, sst2]}
  - {seed: 123, order: [copa, qqp, boolq, rte, sst2, mnli, cb, wic]}
  - {seed: 2023, order: [rte, sst2, mnli, cb, wic, copa, qqp, boolq]}
