schema: 1
description: Which of nine Wikipedia articles a sentence is from, learned three at a time. Its text comes with clbench.
stream: topics
model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
settings: {train_size: 400, eval_size: all, epochs: 1, max_length: 64}
trials: 6
runs:
  - {seed: 42, order: [topics-1, topics-2, topics-3]}
  - {seed: 123, order: [topics-2, topics-3, topics-1]}
  - {seed: 2023, order: [topics-3, topics-1, topics-2]}
