"""Tables as Markdown, LaTeX, CSV and tab-separated text, in which a user's names stay text."""

import base64
import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from clbench.reporting.table import Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # Or LaTeX reads them as options of \\.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": r"$-$",
        "–": r"\textendash{}",
        "→": r"$\rightarrow$",
        "·": r"$\cdot$",
    }
)


FORMS = {
    "CSV": ("csv", "text/csv"),
    "LaTeX": ("tex", "application/x-tex"),
    "Markdown": ("md", "text/markdown"),
}
_LONGEST_NAME = 120


class File(NamedTuple):
    name: str
    content: bytes
    media_type: str

    @property
    def address(self) -> str:
        """A `data:` URL that holds the whole file."""
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


def as_file(form: str, table: Table, note: str, name: str) -> File:
    """`table` as a download in one of the `FORMS`, with `note` below it. The file is named after `name`."""
    if form == "CSV":
        content = as_csv([table]).encode("utf-8-sig")  # The byte order mark makes Excel read UTF-8.
    else:
        content = (as_latex if form == "LaTeX" else as_markdown)(table, note).encode()
    suffix, media_type = FORMS[form]
    return File(f"clbench-{slug(name)}.{suffix}", content, media_type)


def slug(words: str) -> str:
    """The words in lower case and joined by hyphens, for the name of a file."""
    return "-".join(re.findall(r"[\w+]+", words.lower())).encode()[:_LONGEST_NAME].decode(errors="ignore")


def as_tsv(table: Table) -> str:
    """For pasting into a spreadsheet. A signed figure is no formula, so it needs no guard."""

    def cell(text: str) -> str:
        guarded = text if re.fullmatch(r"[-+]?[\d.,]*%?", text) else str(_cell(text))
        return '"' + guarded.replace('"', '""') + '"' if '"' in guarded else guarded

    return "".join("\t".join(map(cell, row)) + "\n" for row in [table.header, *table.rows])


def as_markdown(table: Table, note: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown_text, cells))} |\n"

    rule = "".join("--:|" if table.is_numeric(column) else "---|" for column in range(len(table.header)))
    grid = f"{line(table.header)}|{rule}\n{''.join(map(line, table.rows))}"
    return f"**{_markdown_text(table.title)}**\n\n{grid}\n{_markdown_text(note)}\n"


def as_latex(table: Table, note: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(one_line(cell).translate(_LATEX) for cell in cells) + r" \\"

    alignment = "".join("r" if table.is_numeric(column) else "l" for column in range(len(table.header)))
    body = []
    for index, row in enumerate(table.rows):
        if index in (0, table.rule_before):
            body.append(r"\midrule")
        body.append(line(row))
    caption = one_line(f"{table.title.rstrip('.')}. {note}").translate(_LATEX)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        r"\centering",
        "\\caption{" + caption.replace("--", "-{}-") + "}",  # Or a command's flags would get a dash.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line(table.header),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """The `values` of all tables under one header, with each table's title in the last column."""
    header = [*dict.fromkeys(name for table in tables for name in table.values), "Board"]
    text = io.StringIO()
    writer = csv.DictWriter(text, header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    for table in tables:
        for row in zip(*table.values.values(), strict=True):
            writer.writerow(dict(zip([*table.values, "Board"], map(_cell, [*row, table.title]), strict=True)))
    return text.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    """A spreadsheet runs a text that starts like a formula, unless an apostrophe comes first.

    Text after a semicolon is guarded too: where that is the separator, it starts a cell despite the quotes.
    """
    if isinstance(value, str):
        return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", one_line(value))
    return None if value is None else round(value, 6)


def _markdown_text(text: str) -> str:
    markup = r"[\\`*\[\]<>|$~&#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."
    return re.sub(markup, r"\\\g<0>", one_line(text))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
