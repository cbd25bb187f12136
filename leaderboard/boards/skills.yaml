schema: 1
description: Five made-up instruction tasks with one right answer each, which no model has seen.
stream: skills
model: google/flan-t5-small@0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab
settings: {train_size: 400, eval_size: 48, epochs: 1, max_length: 64}
trials: 6
runs:
  - {seed: 42, order: [dates, fields, order, rule, cipher]}
  - {seed: 123, order: [order, cipher, dates, rule, fields]}
  - {seed: 2023, order: [rule, fields, cipher, dates, order]}
