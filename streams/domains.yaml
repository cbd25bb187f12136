schema: 1
name: domains
version: 1
description: 19th-century government prose, Python code and news, with Wikipedia as general text. Needs no download.
tasks:
  - name: government
    embedded: state-of-the-union
  - name: code
    embedded: python-functions
  - name: news
    embedded: lee-news
  - name: general
    embedded: wikipedia
presets:
  quick:
    lr: 5e-5  # This text is close to what the model knows; higher rates lose more than they gain.
    ewc.strength: 1e2
