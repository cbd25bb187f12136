schema: 1
name: facts
version: 1
description: Pages about made-up people, scored by questions. Later tasks correct some facts. Generated, so it needs no data set.
headline: questions
tasks:
  - name: people
    facts: {tasks: 4, people: 12, wordings: 4, seed: 0}
presets:
  quick:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    lr: 5e-4
    epochs: 4
    batch_size: 8
    micro_batch_size: 16
    max_length: 64
    train_size: all
