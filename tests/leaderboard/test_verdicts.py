"""What is concluded from whichever rows there are."""

from itertools import product

import pytest
from markupsafe import Markup

from clbench.leaderboard.claims import read_papers, verdict
from clbench.leaderboard.equal_learning import EqualLearning
from clbench.leaderboard.evidence import Level
from clbench.leaderboard.index import ResultIndex
from clbench.leaderboard.overview import overview
from clbench.reporting import captions, verdicts
from clbench.reporting.pages.blocks import Links
from clbench.results.store import load_result, shipped_results
from made_up import classified, modelled, submitted

RIGHT, HALF = "1" * 40, "10" * 20
CLAIMS = [claim for paper in read_papers() for claim in paper.claims]


def contents(folder):
    found = ResultIndex([folder], shipped=False).contents()
    assert found.problems == []
    return found


def judged(folder, words):
    (claim,) = (claim for claim in CLAIMS if words in claim.claim)
    return verdict(claim.findings(contents(folder), Links()))


def enter(folder, row, hits, seeds=(1, 2), **fields):
    submitted(folder, row, [(seed, {"a": hits, "b": RIGHT}) for seed in seeds], **fields)


def enter_language(folder, row, general, ranked):
    submission = {"board": "contest", "row": row, "trials": [{"settings": {}, "score": 1}]}
    fields = {"rows": "same", "origin": "pinned", "submission": submission} if ranked else {}
    for seed in (1, 2):
        modelled(folder, row, {"a": [1.0, 1.0], "general": [general] * (2 + ranked)}, seed, **fields)


def first_page(folder, needs=()):
    return Markup(" ").join(overview(contents(folder), dict(needs), Links())).striptags()


@pytest.mark.parametrize(
    ("after", "word", "lead"),
    [(RIGHT, "Holds", 50), (HALF[::-1], "Cannot tell", 0), ("0" * 40, "Does not hold", -50)],
)
def test_answers_are_judged_against_the_base_models(tmp_path, after, word, lead):
    losses, words = {"a": [1.0, 1.0], "general": [3.0, 3.0]}, "answer questions about"
    modelled(tmp_path, "cacpt", losses)
    assert judged(tmp_path, words) == ("Not measured", False)
    for seed in (1, 2, 3):
        modelled(tmp_path, "cacpt", losses, seed, right=(HALF, after))
    assert judged(tmp_path, words) == (word, False)
    (claim,) = (claim for claim in CLAIMS if words in claim.claim)
    assert f"which is {lead}.0 ±" in claim.findings(contents(tmp_path), Links())[0].text


def test_ranked_rows_overrule_unranked_ones_once_both_sides_have_one(tmp_path):
    claim = "Routing among the experts"
    assert judged(tmp_path, claim) == ("Not measured", False)
    for seed in (1, 2):
        classified(tmp_path, "dlepm", {"c": RIGHT}, seed)
        classified(tmp_path, "dlepm", {"c": HALF}, seed, {"dlepm.routing": False})
    assert judged(tmp_path, claim) == ("Holds", True)
    enter(tmp_path, "dlepm", HALF)
    assert judged(tmp_path, claim) == ("Holds", True)
    enter(tmp_path, "dlepm routing=false", RIGHT)
    assert judged(tmp_path, claim) == ("Does not hold", False)


def test_beating_five_rivals_takes_all_five(tmp_path):
    enter(tmp_path, "dlepm", RIGHT)
    for rival in ("ewc", "replay", "adapter_fusion", "l2p"):
        enter(tmp_path, rival, HALF)
    assert judged(tmp_path, "it beats those five") == ("Cannot tell", False)
    enter(tmp_path, "ella", HALF)
    assert judged(tmp_path, "it beats those five") == ("Holds", False)


def test_reaching_a_level_allows_for_the_test_rows(tmp_path):
    enter(tmp_path, "dlepm", HALF)  # Both runs score 75, and 40 test rows leave a margin of 8.1.
    (board,) = contents(tmp_path).boards.values()
    levels = (Level(row="dlepm", streams=[board.run.stream], reaches=fa) for fa in (66, 68, 84))
    assert [next(level.findings(board, Links())).side for level in levels] == ["for", "undecided", "against"]


def test_learning_and_forgetting_are_judged_apart(tmp_path):
    enter_language(tmp_path, "cpt", general=5.0, ranked=True)
    enter_language(tmp_path, "cacpt", general=6.0, ranked=True)
    assert judged(tmp_path, "forgets less") == ("Does not hold", False)
    assert judged(tmp_path, "learns the new domain") == ("Holds", False)


def test_forgetting_is_compared_at_equal_learning(tmp_path):
    def run(strategy, lr, domain, general):
        for seed in (1, 2, 3):
            scores = {"a": [domain] * 2, "general": [general + seed / 10] * 2}
            modelled(tmp_path, strategy, scores, seed, {"lr": lr})

    run("cpt", 1e-5, domain=8.0, general=4.0)
    run("cpt", 1e-4, domain=4.0, general=8.0)
    run("cpt", 1e-3, domain=7.0, general=30.0)  # Past the best rate.
    run("cacpt", 1e-4, domain=7.0, general=6.0)  # Less than cpt forgets at this rate, but cpt's line is at 5.
    run("cacpt", 1e-3, domain=3.0, general=9.0)  # More than cpt ever learned.
    run("cacpt", 1e-2, domain=5.0, general=30.0)  # Past its own best.
    (board,) = contents(tmp_path).boards.values()
    (finding,) = EqualLearning(strategy="cacpt", at_equal_learning_with="cpt").findings(board, Links())
    assert (finding.side, finding.decides) == ("against", True)
    assert "is +171.8% (" in finding.text  # One nat more is e times the perplexity.


def test_the_first_page_says_only_what_its_rows_show(tmp_path):
    classified(tmp_path, "stray", {"a": RIGHT, "b": RIGHT}, rows="same", origin="pinned")
    assert "these results cannot say" in first_page(tmp_path)
    enter(tmp_path, "finetune", HALF)
    enter(tmp_path, "unfinished", RIGHT, seeds=[1])
    about = {"keeper": {"full_name": "Keeping <b>", "family": "hoarding", "idea": "Keeps all."}}
    enter(tmp_path, "keeper", RIGHT, traits={"stores_examples": True}, about=about)
    page = first_page(tmp_path, {"old-data": "nonsense"})
    assert "No method that fits your choices ranks above plain training." in page
    assert "unfinished" not in page and "stray" not in page
    page = first_page(tmp_path, {"old-data": "yes"})
    assert "Try keeperKeeping <b>. Keeps all." in page and "hoarding" in page
    assert "ends at 100.0 of 100, where plain training's ends at 75.0" in page
    assert "Its lead over plain training is clear." in page


def test_the_answers_command_has_the_settings_that_make_the_row_but_not_the_tuned_ones():
    (file,) = (
        file
        for file in shipped_results()
        if "dlepm-seed42" in file.parent.name and load_result(file).overrides.get("dlepm.literal")
    )
    run = load_result(file)
    assert captions.on_your_data(run).endswith("--set train_size=all --set dlepm.literal=true")
    assert verdicts.of_run(run, run.views()[0]).startswith("With dlepm literal=true on mixed-pinned")


def test_rows_with_different_rates_do_not_decide_who_learns_more(tmp_path):
    submission = {"board": "contest", "trials": [{"settings": {}, "score": 1}]}
    for (row, lr), seed in product({"cpt": 0.1, "cacpt": 0.2}.items(), (1, 2)):
        fields = {"rows": "same", "origin": "pinned", "submission": submission | {"row": row}}
        modelled(tmp_path, row, {"a": [1.0, 1.0], "general": [5.0] * 3}, seed, {"lr": lr}, **fields)
    assert judged(tmp_path, "learns the new domain") == ("Not measured", False)


@pytest.mark.parametrize(("loss", "words"), [(5.0004, "0.0001 ± 0.0000"), (5.4, "0.144 ± 0.000")])
def test_a_difference_has_the_digits_that_bear_out_its_verdict(tmp_path, loss, words):
    enter_language(tmp_path, "first", general=5.0, ranked=False)
    enter_language(tmp_path, "second", general=loss, ranked=False)
    (board,) = contents(tmp_path).boards.values()
    said = verdicts.of_pair(board, board.row("second"), board.row("first"), board.views[0])
    assert said == f"first is better than second: their Bits/byte differs by {words}."
