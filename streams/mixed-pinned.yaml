schema: 1
name: mixed-pinned
version: 1
description: Sentiment, news topics, then question types, from pinned files.
tasks:
  - name: sst2
    train:
      url: https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/e04d8643be91c2cce63f33e07760ff75d5aa3ad0/data/sst2/stsa.binary.train
      sha256: 71c04bcc41291fa47454dd670df701b14ee9249156babeaac404cfe2c8d74338
      format: txt
    test:
      url: https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/e04d8643be91c2cce63f33e07760ff75d5aa3ad0/data/sst2/stsa.binary.dev
      sha256: 02fedc82855dbdcabe82c65ed1af6c6570788eaac51073cdb35ee8c7784426d1
      format: txt
    pattern: '(?P<label>[01]) (?P<text>.+)'
    labels: {0: negative, 1: positive}
    credit: SST-2 sentences by Socher et al. (2013), in the files of Zhao et al. (2021)
    terms: Apache 2.0 for the files; the data set keeps its own
  - name: ag-news
    train:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/TC/agnews/train.json
      sha256: 935fe86eb687d3d09f8b4035103761a94ca15df65a0980b1e7da4346a45d7a2a
    test:
      url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/TC/agnews/test.json
      sha256: 4cbed43bd30eb2841b053a13cb7b2dc4a2692934fd03832402a53cf557778849
    pattern: 'Title: (?P<sentence>.*?)\nText:(?P<body>.*)'  # Those two words would give the task away.
    columns: {text: [sentence, body]}
    credit: AG News by Zhang et al. (2015), split by Wang et al. (2023)
    terms: MIT for the split; the data set keeps its own
  - name: trec
    train:
      url: https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/e04d8643be91c2cce63f33e07760ff75d5aa3ad0/data/trec/train.txt
      sha256: 202e3e1ad6143ed4f147f199324277e25b2573a78c08c3af1ff840b49c0779de
    test:
      url: https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/e04d8643be91c2cce63f33e07760ff75d5aa3ad0/data/trec/test.txt
      sha256: 69b2d406aa15b3b514b6bf9b3bf1fa2c3515ce7ae744651173f8e57347bfb2a9
    encoding: latin-1
    pattern: '(?P<label>[A-Z]+):\w+ (?P<text>.+)'
    labels: {ABBR: abbreviation, ENTY: entity, DESC: description, HUM: human, LOC: location, NUM: number}
    credit: TREC questions by Li and Roth (2002), in the files of Zhao et al. (2021)
    terms: Apache 2.0 for the files; the data set keeps its own
