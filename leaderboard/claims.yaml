# A ranked board needs no line under `boards`: evidence names it directly.
# The claims are in our words. Figures under `evidence` are computed from the shipped results.
boards:
  domains: [government, code, news]
  corpora: [basque, french-law, climate]
  Basque alone: [basque]
  mixed: [sst2, ag-news, trec]
  sentiment: [imdb, yelp, amazon]
  nli: [snli, rte, cb]

papers:
  - method: CA-CPT
    source: >-
      *Mitigating Catastrophic Forgetting with Context-Aware Continual Pretraining for LLMs* (anonymous, under review).
    differs: >-
      The paper trains Llama 3.1 with 8B and 70B parameters on one corpus at a time, with 13 samples of each text.
      We train distilgpt2 (82M) on about 5,000 tokens of each of three domains in turn, in one weighted pass that has the
      same gradient. Our Basque, French law and climate texts are local samples, and not the paper's.
    claims:
      - claim: A text's first tokens have a much higher loss than the rest.
        reported: Figure 1.
        evidence:
          - positions_on: corpora
        verdict: Holds

      - claim: CA-CPT forgets less general knowledge than plain continual pre-training.
        reported: General perplexity is 1.4 to 2.7 times as high under CPT, on three corpora (Table 1).
        evidence:
          - {board: corpora, row: cacpt, against: [cpt], measure: general, expect: better}
          - {board: Basque alone, row: cacpt dropout=false, against: [cpt dropout=false], measure: general, expect: better}
          - {board: domains, row: cacpt, against: [cpt], measure: general, expect: no different}
        differs: Our general probe is English web text, articles and books, or on `domains` Wikipedia. The paper's is RedPajama.
        verdict: Holds in part
        because: It holds on text far from the model's own, by a smaller factor. On `domains` little is forgotten either way.

      - claim: It learns the new domain about as well.
        reported: Domain perplexity of 27.8, 1.71 and 2.74, against 27.8, 1.43 and 1.63 for CPT (Table 2).
        evidence:
          - {board: corpora, row: cacpt, against: [cpt], measure: domains, expect: no different}
          - {board: Basque alone, row: cacpt dropout=false, against: [cpt dropout=false], measure: domains, expect: worse}
          - {board: domains, row: cacpt, against: [cpt], measure: domains, expect: worse}
        verdict: Holds in part
        because: On Basque and `domains` it learns a little less, as it does in the paper's own table.

      - claim: It improves the trade-off between learning and forgetting.
        reported: The paper's conclusion from Tables 1 and 2. It does not try CPT at a lower learning rate.
        evidence:
          - board: Basque alone
            row: cacpt lr=0.0001 dropout=false
            against: [cpt lr=0.0001 dropout=false]
            expect: worse
          - {board: domains, row: cacpt, against: [cpt], expect: worse}
          - {board: corpora, row: cacpt, against: [cpt], expect: no different}
        differs: On Basque alone each has the best of three rates, in runs of 12 steps. Elsewhere they share one rate.
        verdict: Does not hold
        because: >-
          On Basque, plain training at a lower rate does better, and on `domains` it does at the same rate. Over three
          corpora CA-CPT's mean is ahead at one rate, but within the noise of the seeds.

      - claim: With block expansion, it often learns the domain better than CPT.
        reported: Domain perplexity of 59.5, 96.0 and 65.1, against 57.1, 110.8 and 97.1 for CPT (Table 3).
        evidence:
          - {board: domains, row: cacpt+llama_pro, against: [llama_pro], measure: domains, expect: worse}
        measured: SmolLM2-135M-Instruct on Basque learns less with it (`docs/results.md`).
        verdict: Does not hold

      - claim: It keeps more of the model's scores on knowledge benchmarks.
        reported: Higher than CPT in most of 30 cells, over ten benchmarks and three corpora (Table 4).
        measured: >-
          With SmolLM2-135M-Instruct on Basque, ARC Easy, PIQA and OpenBookQA tell no two models apart (`docs/results.md`).
        differs: We score 200 rows of each of three benchmarks, with one seed.
        verdict: Cannot tell

      - claim: It still learns to answer questions about the new domain.
        reported: Above the base model in all eight settings, and above CPT in two (Table 5).
        differs: We do not have the paper's questions, and a model small enough for our hardware wrote few sound ones.
        verdict: Not measured

      - claim: Masking the first tokens lowers the variance of the gradient.
        reported: A theoretical argument.
        verdict: Not measured

  - method: DLEPM
    source: >-
      Banik 2025, *LLM Tuning: Neural Language Persistence through Adaptive Mixture*.
    differs: >-
      The paper trains bert-base for 5 epochs, and does not say how many rows it uses, whether the task is given at test time,
      or how its one table combines three sequences. We train all-MiniLM-L6-v2 for one epoch on at most 1,000 rows of each task,
      and never give the task. `dlepm literal=true` is the method as printed. `dlepm` also refits router and head on
      stored class statistics, which is our addition.
    claims:
      - claim: It reaches a high accuracy with little forgetting, without task identity.
        reported: AvgAcc / FA / FM of 89.2 / 84.6 / 5.4 (Table 1).
        evidence:
          - {row: dlepm literal=true, boards: [mixed]}
          - {row: dlepm, boards: [mixed, sentiment, nli]}
        verdict: Does not hold
        because: As printed, it gives nearly every text a class of the last task. With our addition it reaches that FA and FM on `mixed`.

      - claim: It beats EWC, replay, AdapterFusion, L2P and ELLA on all three sequences.
        reported: >-
          FA of 84.6, against 76.1 for EWC, 77.9 for replay, 79.8 for AdapterFusion, 80.5 for L2P and 82.3 for ELLA (Table 1).
        evidence:
          - {board: mixed, row: dlepm literal=true, against: &baselines [ewc, replay, adapter_fusion, l2p, ella], expect: worse}
          - {board: mixed, row: dlepm, against: *baselines, expect: better}
          - {board: sentiment, row: dlepm, against: *baselines, expect: worse}
          - {board: nli, row: dlepm, against: *baselines, expect: no different}
        differs: Each line is against the best of the five. The ELLA that the paper cites could not be found, so ours may differ.
        verdict: Does not hold
        because: As printed, it loses to replay on `mixed`. With our addition it leads there, ties on `nli` and loses on `sentiment`.

      - claim: Routing among the experts adds accuracy.
        reported: 2.3 points of FA.
        evidence:
          - {board: mixed, row: dlepm, against: [dlepm routing=false], expect: better}
        differs: We ablate the refitted form, against experts that weigh equally. The paper's comparison is with static adapters.
        verdict: Holds
        because: With our addition, it adds far more.

      - claim: Class prototypes add accuracy.
        reported: 2.5 points of FA.
        evidence:
          - {board: mixed, row: dlepm, against: [dlepm prototypes=false], expect: no different}
        differs: We ablate the refitted form.
        verdict: Does not hold

      - claim: Experts and prototypes are small.
        reported: An expert is 0.5% of the model's parameters, and all prototypes take under 1 MB.
        measured: >-
          0.33% and 18 kB. Our addition stores 3.5 MB of covariances (`python benchmarks/dlepm_overhead.py --data-dir samples/hub`).
        verdict: Holds

      - claim: Routing and prototypes barely slow inference down.
        reported: 8% more time.
        measured: 126% more, on a 2-core AMD EPYC (`python benchmarks/dlepm_overhead.py --data-dir samples/hub`).
        differs: The paper's GPU is an A100.
        verdict: Does not hold
        because: The router needs a whole pass of the frozen model before the experts' pass.
