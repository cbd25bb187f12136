"""The first page: the method to try for a visitor's needs, going by the ranked boards."""

from collections.abc import Iterator, Mapping
from itertools import product

from markupsafe import Markup

from clbench.config.views import Measure
from clbench.reporting import captions
from clbench.reporting.board import Board
from clbench.reporting.entry import short_name
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, Page, link, tag
from clbench.reporting.pages.ranked_chart import ranked_chart
from clbench.reporting.rows import BASE_MODEL, BoardRow
from clbench.results.about import PLAIN_TRAINING

from .index import Contents

Needs = Mapping[str, str]
"""The answer to each of `_QUESTIONS`."""

_QUESTIONS = {
    "task": "Your task",
    "old-data": "May old data be kept?",
    "plain-model": "Must the result be one plain model?",
}
_KINDS = {"language_modelling": "documents", "generation": "instructions", "classification": "classification"}
_OLD_DATA = {"stores data", "general text", "steers by general text"}


def ranked_boards(contents: Contents) -> list[Board]:
    """Those with most rows come first."""
    boards = [board for board in contents.boards.values() if board.name and board.ranked(board.views[0])]
    return sorted(boards, key=lambda board: -len(board.ranked(board.views[0])))


def options(contents: Contents) -> dict[str, list[str]]:
    """The answers that each question can have. The first is its default."""
    present = {board.run.kind for board in ranked_boards(contents)}
    tasks = [task for kind, task in _KINDS.items() if kind in present]
    return {"task": tasks, "old-data": ["no", "yes"], "plain-model": ["no", "yes"]}


def all_needs(contents: Contents) -> list[Needs]:
    return [dict(zip(_QUESTIONS, answers, strict=True)) for answers in product(*options(contents).values())]


def overview(contents: Contents, asked: Needs, links: Links) -> Page:
    """An answer in `asked` that is missing, or is not among the `options`, counts as the default."""
    purpose = "A benchmark of training methods that help language models learn without forgetting."
    yield tag("header", tag("h1", "clbench"), blocks.text(purpose))
    if not ranked_boards(contents):
        yield blocks.caution("No ranked board has a row here, so these results cannot say.")
        return
    offered = options(contents)
    needs = {key: asked[key] if asked.get(key) in among else among[0] for key, among in offered.items()}
    yield tag("div", *(_question(key, offered[key], needs, links) for key in needs), class_="questions")

    board, *others = (each for each in ranked_boards(contents) if _KINDS[each.run.kind] == needs["task"])
    view, fitting = board.views[0], _fitting(board, needs)
    ruled_out = {place.row for place in board.ranked(view)} - set(fitting)
    source = blocks.small(
        "From the board ",
        link(board.name or "", links.board(board)),
        f", with {short_name(board.run.model)}. {captions.purpose(board)} ",
        "Its model is small and every row was tuned on it, so your own figures will differ.",
    )
    elsewhere = [_on_another_board(other, needs, links) for other in others]
    faint = " Faint rows do not fit your choices." if ruled_out else ""
    key = blocks.small(f"{view.score.meaning} Bands are 95% intervals.{faint}")
    yield tag(
        "div",
        tag("div", *_answer(board, fitting, links), source, *elsewhere),
        tag("div", ranked_chart(board, view, links, ruled_out), key),
        class_="beside",
    )


def _question(key: str, answers: list[str], needs: Needs, links: Links) -> Markup:
    buttons = (
        tag(
            "a",
            answer.capitalize(),
            href=links.overview({**needs, key: answer}),
            aria_current="true" if answer == needs[key] else None,
        )
        for answer in answers
    )
    question = _QUESTIONS[key]
    return tag("div", blocks.small(question), *buttons, role="group", aria_label=question)


def _fitting(board: Board, needs: Needs) -> list[BoardRow]:
    """The ranked rows that meet the needs, best first."""
    barred = set()
    if needs["old-data"] == "no":
        barred |= _OLD_DATA
    if needs["plain-model"] == "yes":
        barred.add("own inference")
    view = board.views[0]
    return [place.row for place in board.ranked(view) if barred.isdisjoint(place.row.marks(view))]


def _answer(board: Board, fitting: list[BoardRow], links: Links) -> Iterator[Markup]:
    if not fitting:
        yield blocks.caution("No ranked method fits these choices.")
        return
    view, (best, *rest) = board.views[0], fitting
    run, plain = best.entries[0].run, board.plain_training(view)
    sentences = []
    rivals = {rest[0]: f"the next that fits, {rest[0].name},"} if rest else {}
    if plain in rest:
        rivals[plain] = PLAIN_TRAINING
    for rival, name in rivals.items():
        clear = board.difference(best, rival, view).excludes_zero
        sentences.append(f"Its lead over {name} is {'clear' if clear else 'within the noise of these runs'}.")
    yield tag(
        "div",
        blocks.heading("Try ", link(best.name, links.strategy(run.strategy))),
        blocks.introduced(best.about),
        tag("p", _gain(board, best, plain), class_="gain"),
        blocks.small(" ".join(reversed(sentences))),
        class_="verdict",
    )
    yield blocks.command(captions.on_your_data(run), captions.ON_YOUR_DATA)


def _gain(board: Board, best: BoardRow, plain: BoardRow | None) -> str:
    view = board.views[0]
    if best is plain:
        return "No method that fits your choices ranks above plain training."
    if not plain:
        return f"Its {view.score.title} is {best.score_text(view)}. This board has no row for plain training."
    if view.score.higher_is_better:
        ours, theirs = (row.score_text(view, with_margin=False) for row in (best, plain))
        return (
            f"Its mean score over all tasks ends at {ours} of 100, where plain training's ends at {theirs}."
        )
    (general, plain_general), (domain, plain_domain) = (
        [_change(board, row, measure) for row in (best, plain)]
        for measure in (view.forgetting, view.learning)
    )
    gap = board.difference(best, plain, view, dict.fromkeys(board.run.tasks, 1 / len(board.run.tasks)))
    learns = "and it learns more" if gap.mean < 0 else "but it learns less"
    return (
        f"General perplexity {general:+.0%} where plain training has {plain_general:+.0%}, "
        f"{learns if gap.excludes_zero else 'and it may learn as much'}: "
        f"perplexity on the new text {domain:+.0%}, against {plain_domain:+.0%}."
    ).replace("-", "−")


def _change(board: Board, row: BoardRow, measure: Measure) -> float:
    """The share by which a perplexity differs from the base model's, as a mean over the row's runs."""
    after, before = (each.estimate(measure, board.views[0]) for each in (row, board.row(BASE_MODEL) or row))
    assert after and before
    return after.mean / before.mean - 1


def _on_another_board(board: Board, needs: Needs, links: Links) -> Markup:
    view, finding = board.views[0], "no ranked method fits"
    told = ", where the model is told the task" if view.tells_task else ""
    if fitting := _fitting(board, needs):
        best = fitting[0]
        finding = f"the best that fits is {best.name} with {best.score_text(view, with_margin=False)}"
        if (plain := board.plain_training(view)) and plain is not best:
            finding += f", and plain training has {plain.score_text(view, with_margin=False)}"
    return blocks.small("On ", link(board.name or "", links.board(board)), f"{told}, {finding}.")
