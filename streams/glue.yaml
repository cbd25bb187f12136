schema: 1
name: glue
version: 1
description: GLUE's eight classification tasks, scored on their validation splits.
# Two sentences do not show which question is asked about them, so the task is given.
headline: task_aware
tasks:
  - name: cola
    hub: nyu-mll/glue
    config: cola
    test: validation
    columns: {text: sentence}
    labels: {0: unacceptable, 1: acceptable}
  - name: sst2
    hub: nyu-mll/glue
    config: sst2
    test: validation
    columns: {text: sentence}
    labels: {0: negative, 1: positive}
  - name: mrpc
    hub: nyu-mll/glue
    config: mrpc
    test: validation
    columns: {text: sentence1, pair: sentence2}
    labels: {0: not_equivalent, 1: equivalent}
  - name: qqp
    hub: nyu-mll/glue
    config: qqp
    test: validation
    columns: {text: question1, pair: question2}
    labels: {0: not_duplicate, 1: duplicate}
  - name: mnli
    hub: nyu-mll/glue
    config: mnli
    test: validation_matched
    columns: {text: premise, pair: hypothesis}
    labels: {0: entailment, 1: neutral, 2: contradiction}
  - name: qnli
    hub: nyu-mll/glue
    config: qnli
    test: validation
    columns: {text: question, pair: sentence}
    labels: {0: entailment, 1: [neutral, contradiction]}
  - name: rte
    hub: nyu-mll/glue
    config: rte
    test: validation
    columns: {text: sentence1, pair: sentence2}
    labels: {0: entailment, 1: [neutral, contradiction]}
  - name: wnli
    hub: nyu-mll/glue
    config: wnli
    test: validation
    columns: {text: sentence1, pair: sentence2}
    labels: {0: [neutral, contradiction], 1: entailment}
presets:
  quick: {train_size: 500, eval_size: 250}  # Eight tasks, most of them pairs.
