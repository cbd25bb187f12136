schema: 1
name: glue-pinned
version: 1
description: Eight tasks of GLUE and SuperGLUE, from pinned files.
# Two sentences do not show which question is asked about them, so the task is given.
headline: task_aware
tasks:
  - name: mnli
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/MNLI/train.json
      sha256: f5a7382106d5fa60d6b6f02ffdd7fe78863fdd0536f0e5e40c1676c67385f2d8
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/MNLI/test.json
      sha256: cd668846ac2568d19dc5398b0d263bf202546f71fc64466e422c6b3a87d7a1fa
    pattern: 'sentence 1: (?P<sentence>.*)\nsentence 2: (?P<pair>.*)'
    columns: {text: sentence}
    skip: "-"  # Its annotators did not agree on these.
    credit: MNLI by Williams et al. (2018), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: cb
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/CB/train.json
      sha256: 35750e519950b3dd8760e9acc3f20178ebd3d72cece25647d86a50caa222ea5f
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/CB/test.json
      sha256: 45ddaa803017cf000f9dbc12abc91902afd4a5faa76c201a3beb7d873debd6bd
    pattern: 'sentence 1: (?P<sentence>.*)\nsentence 2: (?P<pair>.*)'
    columns: {text: sentence}
    credit: CommitmentBank by de Marneffe et al. (2019), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: wic
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/WiC/WiC/train.json
      sha256: cd7d6f79a50e96150c98a64af076092ed3d04703760043e8a1d073ddc84f0fe7
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/WiC/WiC/test.json
      sha256: a98dcae6134e83eb0ea43c99e1577702860ceb1ce43fda795fb539c414134f5e
    pattern: 'word: (?P<sentence>[^\n]*\n[^\n]*)\n(?P<pair>.*)'
    columns: {text: sentence}
    labels: {"True": same sense, "False": other sense}
    credit: WiC by Pilehvar and Camacho-Collados (2019), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: copa
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/COPA/COPA/train.json
      sha256: 2de2a58ccb8e916aa74eeb7d19d5d46e4a72e64d1374b6df76298034a484ca05
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/COPA/COPA/test.json
      sha256: 6f426193918e1b8ffb6371a98e118d37f85562390bf12bc1a22b3abec431e89d
    pattern: '(?P<sentence>[^\n]*)\n(?P<pair>.*)'
    columns: {text: sentence}
    credit: COPA by Roemmele et al. (2011), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: qqp
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/QQP/QQP/train.json
      sha256: 1e29436ab691644e714ffe9f6927b6f4f702aaa0bcf152eb3ea18f71540bdfd6
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/QQP/QQP/test.json
      sha256: 5cf8d02e003b10cd91e14589c8b814cc596f3b326115d25d0cac2ba24843cc0f
    pattern: 'first sentence: (?P<sentence>.*)\nsecond sentence:(?P<pair>.*)'
    columns: {text: sentence}
    labels: {"True": duplicate, "False": not duplicate}
    credit: Quora Question Pairs by Quora, split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: boolq
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/BoolQA/BoolQA/train.json
      sha256: dd6d9d5fa802a8c395a0a5f3c11a69926ca224204d703a1ab26273358ce8e01c
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/BoolQA/BoolQA/test.json
      sha256: 91e3495dd0be68a53251bf2ad8f527fa0249a6f23cb89d880ab4fb787d3e9bc9
    pattern: 'question: (?P<sentence>.*?)\npassage: (?P<pair>.*)'
    columns: {text: sentence}
    labels: {"True": "yes", "False": "no"}
    credit: BoolQ by Clark et al. (2019), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: rte
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/RTE/train.json
      sha256: f21cc2a55c5ccbf18ea3ca007acd10eb307f3599595dc8e42d52869181e6fd24
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/NLI/RTE/test.json
      sha256: 639943ca3a7c3a50883f8ebf17824f0c2f18115d7a373f0d216993d1795d897b
    pattern: 'sentence 1: (?P<sentence>.*)\nsentence 2: (?P<pair>.*)'
    columns: {text: sentence}
    labels: {contradiction: [neutral, contradiction]}  # These files call all that is not entailed a contradiction.
    credit: The RTE challenges, as GLUE has them, split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: sst2
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/SC/SST-2/train.json
      sha256: dd62d365cee0e4be232a46cf082c12befe6ee711086e5b5325f951a84fad8ae3
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/SC/SST-2/test.json
      sha256: 53551b8d2d73f9b36df7fc9811715101bc3189d5b66a0e7981f4a7edee921795
    pattern: 'Text: (?P<sentence>.*)'
    columns: {text: sentence}
    labels: {Bad: negative, Good: positive}
    credit: SST-2 by Socher et al. (2013), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
presets:
  quick: {train_size: 500, eval_size: 250}
