schema: 1
name: tickets
description: Three tasks, told apart by their words.
tasks:
  - name: a
    train: tickets/a-*.csv
    columns: {text: [subject, body], label: queue}
    labels: {0: farm, 1: sea}
  - {name: b, train: tickets/b.jsonl, skip: [general]}
  - {name: c, train: tickets/c.jsonl}
presets:
  quick:
    model: models/encoder
    max_length: 16
    train_size: 16
    eval_size: 4
    batch_size: 4
    micro_batch_size: 4
    lr: 0.01
    replay.capacity: 8
    dlepm.calibration_steps: 20
    avalanche:rwalk.interval: 2
