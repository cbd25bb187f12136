schema: 1
name: clinc150
version: 1
description: 150 assistant intents, class-incremental, 15 to a task.
tasks:
  - name: clinc
    hub: clinc/clinc_oos
    config: plus
    test: test
    columns: {label: intent}
    skip: oos  # Out-of-scope queries are no intent.
    split_by_class: 10
