schema: 1
streams: [samples/corpora]
orders: [basque, french-law, climate]
seeds: [42, 123, 2023]
strategies: [cpt, cacpt, llama_pro, replay, anchor]
