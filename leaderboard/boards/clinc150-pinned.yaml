schema: 1
description: 150 assistant intents, learned 15 at a time.
stream: clinc150-pinned
model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
settings: {train_size: 240, eval_size: 90, epochs: 1, max_length: 32}
trials: 6
runs:
  - {seed: 42, order: [clinc-1, clinc-2, clinc-3, clinc-4, clinc-5, clinc-6, clinc-7, clinc-8, clinc-9, clinc-10]}
  - {seed: 123, order: [clinc-4, clinc-5, clinc-6, clinc-7, clinc-8, clinc-9, clinc-10, clinc-1, clinc-2, clinc-3]}
  - {seed: 2023, order: [clinc-8, clinc-9, clinc-10, clinc-1, clinc-2, clinc-3, clinc-4, clinc-5, clinc-6, clinc-7]}
