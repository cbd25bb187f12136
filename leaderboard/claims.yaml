# The claims are in our words. Verdicts are not written here: they follow from the evidence (see evidence.py).
- method: CA-CPT
  source: >-
    *Mitigating Catastrophic Forgetting with Context-Aware Continual Pretraining for LLMs* (anonymous, under review).
  differs: >-
    The paper trains Llama 3.1 with 8B and 70B parameters on one corpus at a time, with 13 samples of each text. We train in one
    weighted pass that has the same gradient. Our study has pythia-14m learn 160 windows of Basque news, and SmolLM2-135M-Instruct 48,
    at four rates and three seeds each. The ranked board has pythia-14m, and the trial run distilgpt2 (82M). None of our texts is the paper's.
  claims:
    - claim: A text's first tokens have a much higher loss than the rest.
      reported: Figure 1.
      evidence:
        - first_token_higher_by: 1
      differs: We take "much higher" for more than one nat.

    - claim: CA-CPT forgets less general knowledge than plain continual pre-training.
      reported: General perplexity is 1.4 to 2.7 times as high under CPT, on three corpora (Table 1).
      evidence:
        - {row: cacpt, against: [cpt], measure: general}
      differs: &one_rate Only rows with the same learning rate are compared, because a lower rate alone learns less and forgets less.

    - claim: It learns the new domain about as well.
      reported: Domain perplexity of 27.8, 1.71 and 2.74, against 27.8, 1.43 and 1.63 for CPT (Table 2).
      evidence:
        - {row: cacpt, against: [cpt], measure: just trained, within: 0.1}
      differs: >-
        Each domain is scored just after it was trained, so later forgetting is not mixed in. We take "about as well" for at least
        nine tenths of CPT's gain over the base model. Only rows with the same learning rate are compared.

    - claim: It improves the trade-off between learning and forgetting.
      reported: The paper's conclusion from Tables 1 and 2. It does not try CPT at a lower learning rate.
      evidence:
        - {strategy: cacpt, at_equal_learning_with: cpt}
        - {row: cacpt, against: [cpt]}
      differs: >-
        At equal learning, CPT's general loss is interpolated between its two nearest rates, for each seed. Rates above the one that
        learns most are left out on both sides. The other lines go by the board's score, which counts learning and forgetting
        equally, and decide only where both sides were tuned alike. CPT's further rates were placed, from test scores, near CA-CPT's amounts of
        learning. They refine its curve, and no result was selected by its score.

    - claim: With block expansion, it often learns the domain better than CPT.
      reported: Domain perplexity of 59.5, 96.0 and 65.1, against 57.1, 110.8 and 97.1 for CPT (Table 3).
      evidence:
        - {row: cacpt+llama_pro, against: [llama_pro], measure: just trained}
      differs: *one_rate

    - claim: It keeps more of the model's scores on knowledge benchmarks.
      reported: Higher than CPT in most of 30 cells, over ten benchmarks and three corpora (Table 4).
      differs: The study's runs score no benchmarks. `--probes paper` adds the paper's ten to any of them.

    - claim: It still learns to answer questions about the new domain.
      reported: Above the base model in all eight settings, and above CPT in two (Table 5).
      evidence:
        - {answers_more: cacpt, beside: cpt}
      differs: >-
        We do not have the paper's questions, so any board with questions counts. The verdict goes by the first half of what is reported,
        and by the answers at the end of the stream.

    - claim: Masking the first tokens lowers the variance of the gradient.
      reported: A theoretical argument.

- method: DLEPM
  source: >-
    Banik 2025, *LLM Tuning: Neural Language Persistence through Adaptive Mixture*.
  differs: >-
    The paper trains bert-base for 5 epochs, and does not say how many rows it uses, whether the task is given at test time,
    or how its one table combines three sequences. We train all-MiniLM-L6-v2 for one epoch on at most 480 rows of each task,
    and give the task only where a line says "task-aware". `dlepm literal=true` is the method as printed. `dlepm` also refits router
    and head on stored class statistics, which is our addition.
  claims:
    - claim: As printed, it reaches a high accuracy without task identity.
      reported: &table AvgAcc / FA / FM of 89.2 / 84.6 / 5.4 (Table 1).
      evidence:
        - {row: dlepm literal=true, streams: &sequences [mixed-pinned], reaches: 84.6}
      differs: &level The verdict goes by FA, on the first of the paper's three sequences. No shipped result covers the other two.

    - claim: With our addition, it reaches that accuracy.
      reported: *table
      evidence:
        - {row: dlepm, streams: *sequences, reaches: 84.6}
      differs: *level

    - claim: As printed, it beats EWC, replay, AdapterFusion, L2P and ELLA.
      reported: &others >-
        FA of 84.6, against 76.1 for EWC, 77.9 for replay, 79.8 for AdapterFusion, 80.5 for L2P and 82.3 for ELLA (Table 1).
      evidence:
        - {row: dlepm literal=true, against: &baselines [ewc, replay, adapter_fusion, l2p, ella]}
      differs: &hardest >-
        Each line shows the rival that is hardest to beat. It counts for the claim only if the board has all five. The ELLA that the
        paper cites could not be found, so ours may differ.

    - claim: With our addition, it beats those five.
      reported: *others
      evidence:
        - {row: dlepm, against: *baselines}
      differs: *hardest

    - claim: Routing among the experts adds accuracy.
      reported: 2.3 points of FA.
      evidence:
        - {row: dlepm, against: [dlepm routing=false]}
      differs: We ablate the refitted form, against experts that weigh equally. The paper's comparison is with static adapters.

    - claim: Class prototypes add accuracy.
      reported: 2.5 points of FA.
      evidence:
        - {row: dlepm, against: [dlepm prototypes=false]}
      differs: We ablate the refitted form.

    - claim: Experts and prototypes are small.
      reported: An expert is 0.5% of the model's parameters, and all prototypes take under 1 MB.
      evidence:
        - side: for
          recorded: >-
            0.33% and 18 kB. Our addition stores 3.5 MB of covariances (`python benchmarks/dlepm_overhead.py`).

    - claim: Routing and prototypes barely slow inference down.
      reported: 8% more time.
      evidence:
        - side: against
          recorded: 121% and 126% more in two runs, on a 2-core AMD EPYC (`python benchmarks/dlepm_overhead.py`).
      differs: The paper's GPU is an A100. The router needs a whole pass of the frozen model before the experts' pass.
