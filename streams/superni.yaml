schema: 1
name: superni
version: 1
description: Fifteen Super-NaturalInstructions tasks, in the first of the two orders that continual-learning papers use.
kind: generation
scorer: superni
cautions:
  flan-t5: Flan-T5 was trained on these tasks, so its scores show what it recalls, and not what it learns here.
tasks:
  - name: task1572
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1572_samsum_summary/train.json
      sha256: 7343d115df997089e3a6ef6f220e27de83e4b15fd414fb28ec863a252d4975df
      rows: &rows >-
        {instruction: Definition[0],
         input: Instances[*].join('', ['Input: ', input, `"\nOutput:"`]),
         answers: Instances[*].output}
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1572_samsum_summary/test.json
      sha256: 22fa5b74701094736f9cd622c58afdfc1ac646ab715593a0471151e114eea73c
      rows: *rows
    credit: Super-NaturalInstructions task 1572 (samsum summary) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY-NC-ND 4.0"
  - name: task363
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task363_sst2_polarity_classification/train.json
      sha256: 437dfb729c707fedd4722c978420df4879ce36f3823b3edd4c26d43fc15e6a64
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task363_sst2_polarity_classification/test.json
      sha256: 0d33d4d55a17002a9d10f283cc63caa6fa4f37da914cb4ccc39a2671c210c511
      rows: *rows
    headline: exact_match
    credit: Super-NaturalInstructions task 363 (sst2 polarity classification) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
  - name: task1290
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1290_xsum_summarization/train.json
      sha256: 6ead00f459ae4ad38f184942dfba5b39874eaa1ddcbc1b14c421b1f0a38be798
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1290_xsum_summarization/test.json
      sha256: aab6c962c6669bb5e98a48a7bdc8936ec73fc1cb2e7532a37fac7f3c9d637483
      rows: *rows
    credit: Super-NaturalInstructions task 1290 (xsum summarization) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "MIT"
  - name: task181
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task181_outcome_extraction/train.json
      sha256: cc4740b500bc27931de91424684cb2f7ba9e7f5a30df18602a1b3966a3bf76bf
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task181_outcome_extraction/test.json
      sha256: 9c98f3577e029ce826e45dbdfee31312f500a974cce1813e9766443622b0b53d
      rows: *rows
    credit: Super-NaturalInstructions task 181 (outcome extraction) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
  - name: task002
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task002_quoref_answer_generation/train.json
      sha256: e8a495d8a0fef8e3f8fc2cbb238f57150ed3d01503597723d2f766de0739cc2f
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task002_quoref_answer_generation/test.json
      sha256: 34a0771b75fe643c13ae3c142e41cf4931eaa6d692a766ffa90da204c00bfacd
      rows: *rows
    credit: Super-NaturalInstructions task 002 (quoref answer generation) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY 4.0"
  - name: task1510
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1510_evalution_relation_extraction/train.json
      sha256: ae00c1f411c34282dab29fcecb5c6d61249d90d28abc6b9655d6bafb81dcdd6e
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1510_evalution_relation_extraction/test.json
      sha256: c42ae02468de566e476f365729e2f16337afdd51d6fe0f85e45cc67ef45d2be4
      rows: *rows
    credit: Super-NaturalInstructions task 1510 (evalution relation extraction) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
  - name: task639
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task639_multi_woz_user_utterance_generation/train.json
      sha256: 0a406f55fa62059b1bf3a99d8bf4d34a1a131205bb49600fac4c308267106787
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task639_multi_woz_user_utterance_generation/test.json
      sha256: 08c4e98a5ff2138e5b9cfa1fd97c5c5d63a21c7274d6a937e1bbb17efef3df1f
      rows: *rows
    credit: Super-NaturalInstructions task 639 (multi woz user utterance generation) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Apache 2.0"
  - name: task1729
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1729_personachat_generate_next/train.json
      sha256: 25321a4ba6fb6f9695851d13d22abab4ed8d380b4b1479987f375750d97c11a7
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1729_personachat_generate_next/test.json
      sha256: 3fb97338ff40dc94f37bb6056c869db2dd533a84a6dc27e1bfcdc271a8171315
      rows: *rows
    credit: Super-NaturalInstructions task 1729 (personachat generate next) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY 4.0"
  - name: task073
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task073_commonsenseqa_answer_generation/train.json
      sha256: ed81427b1833ea35f27d9a25f212cae9da99a2393f99527c52f271f7e76226bd
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task073_commonsenseqa_answer_generation/test.json
      sha256: 3b42a08dc31718c5a4c90c284e51083183523fe4938e7b056eeef27d112a9ea4
      rows: *rows
    credit: Super-NaturalInstructions task 073 (commonsenseqa answer generation) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
  - name: task1590
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1590_diplomacy_text_generation/train.json
      sha256: e94a0656c54fb8dcc468761dbac3af21f527d2db9987de18d0ea277b352dc3e8
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1590_diplomacy_text_generation/test.json
      sha256: e03b2f036ccbf6678cb86d41c455117a8a5756213c063f0b0894e639962a29a1
      rows: *rows
    credit: Super-NaturalInstructions task 1590 (diplomacy text generation) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY 4.0"
  - name: task748
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task748_glucose_reverse_cause_event_detection/train.json
      sha256: 4597a0a157b7b287b4e95c5bc0a13533f3571b5450ef66011f14c03669b0bd9e
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task748_glucose_reverse_cause_event_detection/test.json
      sha256: 80392a391140b187cd97ef307f1eded0eba0799405d2740b69467bb2c3f4de88
      rows: *rows
    credit: Super-NaturalInstructions task 748 (glucose reverse cause event detection) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY-NC 4.0"
  - name: task511
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task511_reddit_tifu_long_text_summarization/train.json
      sha256: a5fd660e56426a61d124b825e10900d5c5fd3a8feef8afcad071f40cd7411af7
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task511_reddit_tifu_long_text_summarization/test.json
      sha256: 4adec70c665157092ee706b5a075ab98cb4a239d7314f299ca5dd16842649c08
      rows: *rows
    credit: Super-NaturalInstructions task 511 (reddit tifu long text summarization) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "MIT"
  - name: task591
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task591_sciq_answer_generation/train.json
      sha256: 915444d80da9bd9db99566e32ce6aff9c2d003dcba535b49e07ffa615f8eec27
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task591_sciq_answer_generation/test.json
      sha256: e2bc40d8ba57596deb8b639e4f8fe31bad99725c4a1421dc3437e85f00f2e5a7
      rows: *rows
    credit: Super-NaturalInstructions task 591 (sciq answer generation) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "CC BY-NC 3.0"
  - name: task1687
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1687_sentiment140_classification/train.json
      sha256: 81157abdae1a749639e2e020df708da19116af81f9a9e9bfe66d0f00e6475aef
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task1687_sentiment140_classification/test.json
      sha256: 38c73576000c01163369c03c4b0ef23dfd708663df726e552708c5cb9f1c17ce
      rows: *rows
    headline: exact_match
    credit: Super-NaturalInstructions task 1687 (sentiment140 classification) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
  - name: task875
    train:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task875_emotion_classification/train.json
      sha256: 5ea5985293bed2d5eac39ba49a05fc43444dbe2781b67a5e311b9438db1b26c4
      rows: *rows
    test:
      url: https://raw.githubusercontent.com/circle-hit/SAPT/52a52b920324c656bdb6dac08e43dc600ba22f21/CL_Benchmark/SuperNI/task875_emotion_classification/test.json
      sha256: 1fb7fb7168b55b03e9b85b2aad563e54517bd19db4b32c7464fc197178971759
      rows: *rows
    headline: exact_match
    credit: Super-NaturalInstructions task 875 (emotion classification) by Wang et al. (2022), split by Zhao et al. (2024)
    terms: "Unknown"
presets:
  quick:
    model: google-t5/t5-small
    lr: 5e-4
    train_size: 128
    eval_size: 10
    micro_batch_size: 16
    max_length: 192
    max_new_tokens: 24
    dropout: false
  paper:
    max_new_tokens: 50
    lora.rank: 4
    lora.alpha: 32
    olora.rank: 4
    olora.alpha: 32
    ella.rank: 4
    ella.alpha: 32
    experts.rank: 4
    experts.alpha: 32
