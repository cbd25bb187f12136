schema: 1
name: clinc150-pinned
version: 1
description: 150 assistant intents, class-incremental, 15 to a task, from a pinned file.
tasks:
  - name: clinc
    train:
      url: https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json
      sha256: 36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0
      rows: "train[*].{text: [0], label: [1]}"
    test:
      url: https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json
      sha256: 36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0
      rows: "test[*].{text: [0], label: [1]}"
    split_by_class: 10
    credit: CLINC150 by Larson et al. (2019)
    terms: CC BY 3.0
