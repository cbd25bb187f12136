"""The title of a document that is a file of its own."""

import re

from markdown_it import MarkdownIt

from clbench.data.decoding import trimmed

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(\w[\w-]*:.*\n(?:.*\n)*?)---[ \t]*(?:\n|\Z)")
_SEARCHED_CHARACTERS = 4000
_MARKDOWN = MarkdownIt().disable("inline")


def title_and_text(document: str) -> tuple[str, str]:
    """The first heading is the title. One that opens the text is taken out of it, as is front matter."""
    title, text = "", "\n".join(line.rstrip() for line in trimmed(document).split("\n"))
    if front := _FRONT_MATTER.match(text):
        named = re.search(r"^title:(.*)", front[1], re.MULTILINE)
        title, text = named[1].strip(" \t\"'") if named else "", trimmed(text[front.end() :])
    tokens = _MARKDOWN.parse(text[:_SEARCHED_CHARACTERS])
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.map:
            heading, (start, end) = tokens[index + 1].content, token.map
            if start == 0:
                return heading, trimmed("".join(text.split("\n", end)[end:]))
            return title or heading, text
    return title, text
