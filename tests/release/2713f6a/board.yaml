schema: 1
description: Two tasks of tickets.
stream: labelled.yaml
model: models/encoder
settings: {train_size: 8, eval_size: 4, epochs: 1, max_length: 16}
trials: 2
runs:
  - {seed: 1, order: [a, b]}
  - {seed: 2, order: [b, a]}
