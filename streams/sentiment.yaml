schema: 1
name: sentiment
version: 1
description: Film, business, then product reviews, all with the same two classes. The second sequence of the DLEPM paper.
tasks:
  - name: imdb
    hub: stanfordnlp/imdb
    test: test
    labels: {0: negative, 1: positive}
  - name: yelp
    hub: fancyzhx/yelp_polarity
    test: test
    labels: {0: negative, 1: positive}
  - name: amazon
    hub: fancyzhx/amazon_polarity
    test: test
    columns: {text: [title, content]}
    labels: {0: negative, 1: positive}
presets:
  quick: {train_size: 400, eval_size: 300}  # Reviews are long.
