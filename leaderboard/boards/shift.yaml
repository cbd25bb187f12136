schema: 1
description: Three domains that are far from the model's own text, and what learning them costs on four kinds of general text.
stream: shift
model: EleutherAI/pythia-14m@cf967c0a9a04383db6f7b1108d86b2962634b4ac
settings: {train_size: 480, eval_size: 80, epochs: 1, max_length: 128}
trials: 6
runs:
  - {seed: 42, order: [basque, maths, biomedicine]}
  - {seed: 123, order: [maths, biomedicine, basque]}
  - {seed: 2023, order: [biomedicine, basque, maths]}
