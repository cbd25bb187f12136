"""Titles written by a model, for documents that have none."""

import re
from dataclasses import replace
from itertools import islice

from clbench import Context, Example, Examples, Model

_PROMPT = (
    "{opening}\n\n"
    "Name the general subject of the passage above in two to five words, like a shelf label in a library. "
    "Give none of its facts, and do not quote it."
)
_OPENING_TOKENS = 128
_TITLE_TOKENS = 16
_TITLE_WORDS = 8
_SPOILER_WORDS = 4


def with_titles(data: Examples, model: Model, title_model: str, ctx: Context) -> Examples:
    """`data`, with a title as the metadata of every untitled document's windows."""
    windows: dict[tuple[int, int], list[int]] = {}
    for position, window in enumerate(data):
        if not window.metadata:
            windows.setdefault((window.task, window.document), []).append(position)

    def text(positions: list[int], limit: int | None = None) -> str:
        tokens = (token for position in positions for token in data[position].tokens)
        return model.tokenizer.decode(list(islice(tokens, limit)), skip_special_tokens=True)

    prompts = (_PROMPT.format(opening=text(positions, _OPENING_TOKENS)) for positions in windows.values())
    replies = ctx.generate(title_model, prompts, _TITLE_TOKENS)
    titles = {
        document: ctx.metadata(title_from(reply, text(positions)))
        for (document, positions), reply in zip(windows.items(), replies, strict=True)
    }

    def titled(position: int) -> Example:
        window = data[position]
        return replace(window, metadata=window.metadata or titles[window.task, window.document])

    return Examples(len(data), titled)


def title_from(reply: str, document: str) -> str:
    """The reply's first line, cut short; or nothing if it quotes the document, and so gives it away."""
    line = (
        re.sub(r"^\W*(title|subject)\W*:", "", reply.strip(), flags=re.IGNORECASE).strip().partition("\n")[0]
    )
    title = " ".join(line.split()[:_TITLE_WORDS]).strip("\"'*#.,:… ")
    return "" if _phrases(title) & _phrases(document) else title


def _phrases(text: str) -> set[tuple[str, ...]]:
    # Scripts that are written without spaces count each character as a word.
    words = re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+", text.casefold())
    return set(zip(*(words[start:] for start in range(_SPOILER_WORDS)), strict=False))
