schema: 1
name: topics
version: 1
description: Which of nine Wikipedia articles a sentence is from, three to a task. Needs no data set.
tasks:
  - name: topics
    embedded: wikipedia-topics
    split_by_class: 3
