schema: 1
name: nli
version: 1
description: Three entailment tasks. The third sequence of the DLEPM paper.
tasks:
  - name: snli
    hub: stanfordnlp/snli
    test: test
    columns: {text: premise, pair: hypothesis}
    labels: {0: entailment, 1: neutral, 2: contradiction}
  - name: rte
    hub: nyu-mll/glue
    config: rte
    test: validation
    columns: {text: sentence1, pair: sentence2}
    labels: {0: entailment, 1: [neutral, contradiction]}
  - name: cb
    hub: aps/super_glue
    config: cb
    test: validation
    columns: {text: premise, pair: hypothesis}
    labels: {0: entailment, 1: contradiction, 2: neutral}
