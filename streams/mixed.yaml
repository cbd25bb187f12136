schema: 1
name: mixed
version: 1
description: Sentiment, news topics, then question types. The first sequence of the DLEPM paper.
tasks:
  - name: sst2
    hub: stanfordnlp/sst2
    test: validation  # Its test labels are hidden.
    columns: {text: sentence, label: label}
    labels: {0: negative, 1: positive}
  - name: ag-news
    hub: fancyzhx/ag_news
    test: test
    labels: {0: world, 1: sports, 2: business, 3: sci/tech}
  - name: trec
    hub: CogComp/trec
    revision: refs/convert/parquet  # The main branch holds only a loading script.
    test: test
    columns: {label: coarse_label}
    labels: {0: abbreviation, 1: entity, 2: description, 3: human, 4: location, 5: number}
presets:
  paper:
    experts.pooled_rows: 1e9  # With its own covariance, bert-base's SST-2 rejects long sentences.
