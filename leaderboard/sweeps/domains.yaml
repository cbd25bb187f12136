schema: 1
streams: [domains]
seeds: [42, 123, 2023]
# `finetune` is left out: in language modelling it is `cpt`.
strategies: [cpt, cacpt, anchor, llama_pro, replay, cacpt+llama_pro, cacpt+replay, lora, ewc, olora, ella, joint]
