"""What `clbench advise` found, in tables and sentences."""

from clbench.reporting.measurement import CHANGE_COLUMNS, change_cells, standing_words
from clbench.reporting.table import Table, number, percent
from clbench.results.advice import Advice, Choice

_SHOWN_TRIALS = 8


def named_choices(advice: Advice) -> dict[str, Choice]:
    both = {"recommended": advice.recommended, "plain training": advice.plain}
    return {name: choice for name, choice in both.items() if choice}


def advice_tables(advice: Advice) -> list[Table]:
    return [table for table in (_trials_table(advice), _test_table(advice)) if table.rows]


def _trials_table(advice: Advice) -> Table:
    held = [(trial, trial.held) for trial in advice.trials if trial.held and trial.state == "finished"]
    best = sorted(held, key=lambda pair: -pair[1].merit)[:_SHOWN_TRIALS]
    chosen = advice.recommended and advice.trials[advice.recommended.trial]
    asked = ["questions right (%)"] if advice.base_right_answers is not None else []
    rows = [
        [
            trial.label,
            f"{point.scale:.2f}",
            number(point.domain_ppl, 2),
            percent(advice.domain_change(point)),
            percent(point.general_rise),
            *([number(point.right_answers)] if asked else []),
        ]
        for trial, point in best
    ]
    return Table(
        "The best trials, on validation rows",
        ["", "scale", "domain perplexity", "change", "worst general text, with margin", *asked],
        rows,
        {(row, 0) for row, (trial, _) in enumerate(best) if trial is chosen},
    )


def _test_table(advice: Advice) -> Table:
    rows = [
        [name, change.name, change.quantity, *change_cells(change)]
        for name, choice in named_choices(advice).items()
        for change in choice.changes
    ]
    second = len(advice.recommended.changes) if advice.recommended and advice.plain else None
    return Table("On test rows", ["", "", "", *CHANGE_COLUMNS], rows, rule_before=second, label_columns=2)


def advice_sentences(advice: Advice) -> list[str]:
    """The outcome in words. The first is the verdict."""
    budget, count = f"the budget of {100 * advice.budget:g}%", len(advice.trials)
    if not count:
        return ["No trial finished in time, so there is no advice. Give more --minutes."]
    if not advice.finished:
        return _sentences_so_far(advice, budget)
    lines = [f"Nothing that was tried learns within {budget}. Raise it, or give more --minutes."]
    if best := advice.recommended:
        standing = "within" if best.standing.is_within(advice.budget) else "OVER"
        lines = [f"Train with {best.strategy}: on test rows, {_outcome(best)}. That is {standing} {budget}."]
    if plain := advice.plain:
        lines.append(f"The best plain training, {advice.trials[plain.trial].label}: {_outcome(plain)}.")
        if best:
            lead = percent(best.domain_ppl / plain.domain_ppl - 1)
            lines[-1] += f" Against it, the recommendation's domain perplexity is {lead}."
    else:
        tried = sum(trial.strategy == advice.plain_strategy for trial in advice.trials)
        lines.append(f"No plain {advice.plain_strategy} learned within the budget (rates tried: {tried}).")
    over = sum(trial.state == "over" for trial in advice.trials)
    tested = f", of which {over} exceeded the budget on test rows" if over else ""
    lines.append(f"{count} trial{'s' if count > 1 else ''} in {advice.seconds / 60:.1f} minutes{tested}.")
    if advice.trial_size:
        lines[-1] += (
            f" They trained on a part of the corpus, {advice.trial_size:,} examples of each task, and so "
            "the figures are for that part."
        )
        if best:
            lines[-1] += " The command trains at full length, and holds the budget anew."
    return lines


def _sentences_so_far(advice: Advice, budget: str) -> list[str]:
    lines = ["The search is unfinished. Give the same command again to finish it."]
    if (best := advice.best_trial()) is not None and (held := advice.trials[best].held):
        lines.append(
            f"The best trial so far within {budget} is {advice.trials[best].label}: on validation rows, "
            f"domain perplexity changes by {percent(advice.domain_change(held))} "
            f"and that of the worst general text by {percent(held.general_rise)}, with its margin."
        )
    if earlier := advice.recommended:
        lines.append(
            f"Before its latest trials, it recommended {earlier.strategy}: on test rows, {_outcome(earlier)}."
        )
    return lines


def _outcome(choice: Choice) -> str:
    learned = f"domain perplexity changes by {percent(choice.domain_change)}"
    if choice.right_answers is not None:
        before, after = choice.base_right_answers, choice.right_answers
        learned = f"{after:.0f}% of the questions are right (before: {before:.0f}%), {learned}"
    return f"{learned}, and {standing_words(choice.standing)}"
