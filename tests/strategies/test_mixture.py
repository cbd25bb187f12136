"""`experts` in language modelling, against Bayes' rule over each member's own predictions."""

import math

import pytest
import torch

from helpers import SMALL, Bench


def trained(corpora, tiny, least_weight):
    settings = SMALL | {"lr": 0.05, "epochs": 4, "experts.least_weight": least_weight}
    bench = Bench("experts", corpora, tiny("gpt2"), **settings)
    bench.train(0, 1)
    return bench


@torch.no_grad()
def log_likelihoods(bench, row):
    """Of the whole row: under the mixture, then under the base model and each expert."""
    inputs, tokens = bench.kind.collate([row]).inputs, torch.tensor(row.tokens)[:, None]
    logits = [bench.learner.predict(inputs, None).logits]
    for members in ([], [0], [1]):
        bench.strategy.bank.use(members)
        logits.append(bench.model(inputs).logits)
    return [own.log_softmax(1).gather(1, tokens).sum().item() for own in logits]


def test_a_texts_probability_is_the_priors_mean_of_the_members(corpora, tiny):
    bench = trained(corpora, tiny, least_weight=0)
    for task in bench.kind.scored_after(2):
        mixed, base, *experts = log_likelihoods(bench, task.eval[0])
        weighted = torch.tensor([base + math.log(1 / 2), *(own + math.log(1 / 4) for own in experts)])
        assert mixed == pytest.approx(weighted.logsumexp(0).item(), abs=1e-3)
        assert mixed >= base - math.log(2) - 1e-3


def test_dropping_unlikely_members_saves_passes_and_changes_little(corpora, tiny):
    scores, tokens = [], []
    for least_weight in (0, 0.2):
        bench, counts = trained(corpora, tiny, least_weight), []
        embeddings = bench.model.backbone.get_input_embeddings()
        embeddings.register_forward_pre_hook(lambda _, given, counts=counts: counts.append(given[0].numel()))
        scores.append(bench.score(0).perplexity())
        tokens.append(sum(counts))
    assert tokens[1] < 0.8 * tokens[0]
    assert scores[1] == pytest.approx(scores[0], rel=0.02)


def test_a_token_that_every_member_rules_out_has_its_exact_loss(corpora, tiny):
    bench = trained(corpora, tiny, least_weight=0)
    head = bench.model.backbone.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: logits * 1e5)
    mixed, *members = log_likelihoods(bench, bench.kind.tasks[0].eval[0])
    assert max(members) < -1000
    assert -math.inf < mixed < -80
    weighted = torch.tensor(members) + torch.tensor([1 / 2, 1 / 4, 1 / 4]).log()
    assert mixed == pytest.approx(weighted.logsumexp(0).item(), rel=1e-4)
