schema: 1
name: five-datasets
version: 1
description: News, two sets of star ratings, encyclopaedia entries, then questions.
tasks:
  - name: ag-news
    hub: fancyzhx/ag_news
    test: test
    labels: {0: world, 1: sports, 2: business, 3: sci/tech}
  - name: yelp
    hub: Yelp/yelp_review_full
    test: test
    labels: {0: 1 star, 1: 2 stars, 2: 3 stars, 3: 4 stars, 4: 5 stars}
  - name: amazon
    hub: yassiracharki/Amazon_Reviews_for_Sentiment_Analysis_fine_grained_5_classes
    test: test
    columns: {text: [review_title, review_text], label: class_index}
    labels: {1: 1 star, 2: 2 stars, 3: 3 stars, 4: 4 stars, 5: 5 stars}
  - name: dbpedia
    hub: fancyzhx/dbpedia_14
    test: test
    columns: {text: [title, content]}
  - name: yahoo
    hub: community-datasets/yahoo_answers_topics
    test: test
    columns: {text: [question_title, question_content, best_answer], label: topic}
presets:
  quick: {train_size: 400, eval_size: 250}  # The texts are long.
