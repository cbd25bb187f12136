schema: 1
name: domains-paper
version: 1
description: Basque, French law and climate policy, with SlimPajama as general text. The corpora of the CA-CPT paper.
tasks:
  - name: basque
    hub: orai-nlp/ZelaiHandi
    streaming: true
    columns: {title: title}
    strip_title: true  # News and articles open with it.
  - name: french-law
    hub: harvard-lil/cold-french-law
    data_files: cold-french-law.csv
    streaming: true
    columns: {text: article_contenu_text, title: [texte_titre, article_num], abstract: texte_contexte}
  - name: climate
    hub: ClimatePolicyRadar/all-document-text-data
    streaming: true
    blocks: {document: document_id, order: text_block.index}
    columns:
      text: text_block.text
      title: document_metadata.family_title  # A document's own title is often empty.
      abstract: document_metadata.description
  - name: general
    hub: DKYoon/SlimPajama-6B
    streaming: true
    train: validation  # Only replay reads it, and needs far less than the 14 GB of `train`.
    test: test
presets:
  paper:
    model: meta-llama/Llama-3.1-8B
    lr: 2e-5
    batch_size: 64
    epochs: 1
    warmup: 0.1
    schedule: cosine
    llama_pro.positions: 18,21,24,27,30,33,36,39
