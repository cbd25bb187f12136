schema: 1
name: skills
version: 1
description: Five short made-up instruction tasks, each with one right answer. Generated, so it needs no data set.
scorer: superni
tasks:
  - {name: dates, embedded: skill-dates, headline: exact_match}
  - {name: fields, embedded: skill-fields, headline: exact_match}
  - {name: order, embedded: skill-order, headline: exact_match}
  - {name: rule, embedded: skill-rule, headline: exact_match}
  - {name: cipher, embedded: skill-cipher, headline: exact_match}
presets:
  quick:
    model: google/flan-t5-small
    lr: 1e-3
    train_size: 400
    eval_size: 48
    micro_batch_size: 48
    max_length: 64
    max_new_tokens: 10
    dropout: false
