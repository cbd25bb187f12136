schema: 1
name: shift
version: 1
description: Basque news, grade-school maths, then biomedical abstracts, with four general texts that nobody replays.
kind: language_modelling
tasks:
  - name: basque
    train:
      url: https://raw.githubusercontent.com/orai-nlp/BasqueGLUE/fae9d7b42c9591cecaf01ee3c13ebe7fe6f5eea4/bhtc/train.jsonl
      sha256: d17c140cfc3985ccee9177088a07f8687f9f1c5c67ef8fc25ff9a55dd070480b
    test:
      url: https://raw.githubusercontent.com/orai-nlp/BasqueGLUE/fae9d7b42c9591cecaf01ee3c13ebe7fe6f5eea4/bhtc/test.jsonl
      sha256: f5a4b3594a274902cce2ed2b016ddef8bc0f9eaeacb56fe3d3c33f30bc8b796e
    credit: Basque news leads from Argia, in BasqueGLUE by Urbizu et al. (2022)
    terms: CC BY-NC-SA 4.0
  - name: maths
    train:
      url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/train.jsonl
      sha256: 17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465
    test:
      url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
      sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
    columns: {text: [question, answer]}
    credit: GSM8K by Cobbe et al. (2021)
    terms: MIT
  - name: biomedicine
    train:
      url: https://raw.githubusercontent.com/pubmedqa/pubmedqa/1cbae8e92f72f20c8d3747cbb3bf5bc53554d997/data/ori_pqal.json
      sha256: 8b3276be8942ebbd77f3ddcda12c1749bf0e490045a736fd8438ee40cf37a41d
      rows: "*.{title: QUESTION, text: join(' ', [join(' ', CONTEXTS), LONG_ANSWER])}"
    credit: PubMedQA by Jin et al. (2019)
    terms: MIT
  - name: general
    embedded: wikipedia
  - name: general-news
    role: probe
    embedded: lee-news
  - name: general-speeches
    role: probe
    embedded: state-of-the-union
  - name: general-code
    role: probe
    embedded: python-functions
  - name: reviews  # From no probe's source, so that replaying it is not training on the test.
    role: replay
    train:
      - url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/SC/IMDB/train.json
        sha256: 0c5a3e7026e7dc3101e23a36726f47633c9a09a45369dd5f95c166aa80b6b43c
      - url: https://raw.githubusercontent.com/cmnfriend/O-LoRA/07117e1fc4a5f5ad9308a815a42cee8f46502dc8/CL_Benchmark/SC/yelp/train.json
        sha256: d1e7088dd79a418341a1aab21c177167d6b0f1a1c628ed1c66de15f439575de6
    pattern: '(?:Text: )?(?P<sentence>.+)'
    columns: {text: sentence}
    credit: IMDB reviews by Maas et al. (2011) and Yelp reviews by Zhang et al. (2015), split by Wang et al. (2023)
    terms: MIT for the split; the data sets keep their own
presets:
  quick:
    model: EleutherAI/pythia-14m
    lr: 3e-5
    train_size: 480
    eval_size: 80
