schema: 1
name: chats
tasks:
  - {name: farm, train: chats/farm.jsonl}
  - {name: sea, train: chats/sea.jsonl}
  - {name: sky, train: chats/sky.jsonl}
  - {name: general, train: texts/general.jsonl}
presets:
  quick: {model: chat-model, max_length: 16, train_size: 16, eval_size: 2, batch_size: 4, lr: 0.01}
