schema: 1
name: words
version: 2
tasks:
  - {name: farm, train: texts/farm.jsonl, columns: {text: body, title: heading}}
  - {name: sea, train: texts/sea.jsonl}
  - {name: sky, train: texts/sky.jsonl}
  - {name: general, train: texts/general.jsonl}
presets:
  quick: {model: models/causal, max_length: 16, train_size: 16, eval_size: 3, lr: 0.01, replay.capacity: 8}
