schema: 1
name: banking77
version: 1
description: 77 banking intents, class-incremental, 11 to a task.
tasks:
  - name: banking
    hub: legacy-datasets/banking77
    test: test
    split_by_class: 7
