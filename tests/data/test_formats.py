"""Files as people, Windows and spreadsheets save them give the same rows, or a message with the cause."""

import bz2
import csv
import gzip
import io
import json
import unicodedata
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data import compression, decoding, formats
from clbench.data.rows import Row, clean_text
from clbench.data.streams import find_stream

ROWS = [Row("Café, s'il vous plaît; “merci”", "One"), Row("007", "NA"), Row("null", "2024-01-01")]
RECORDS = [{"title": row.title, "text": row.text} for row in ROWS]
CSV = 'title,text\nOne,"Café, s\'il vous plaît; “merci”"\nNA,007\n2024-01-01,null\n'
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table(**dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([["title", "text"], *([row.title, row.text] for row in ROWS)])
    return buffer.getvalue()


def read(path, notes=None):
    notes = [] if notes is None else notes
    (source,) = find_stream(str(path), notes).open(None, [], notes)
    return [row for row in source.train(None) if row.text]


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


SAME = {
    "plain.csv": CSV,
    "capitals.CSV": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "cp1252.csv": CSV.encode("cp1252"),
    "windows.csv": CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "semicolons.csv": table(delimiter=";"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "tabs.tsv": table(delimiter="\t"),
    "commas.tsv": CSV,
    "header-case.csv": CSV.replace("title,text", "Title , TEXT "),
    "title-above.csv": "Text\n\nExported today,\n" + CSV,
    "sep-line.csv": "sep=;\n" + table(delimiter=";"),
    "empty-rows.csv": CSV.replace("\nNA", "\n\n   \n,\nNA") + ",\n,\n",
    "trailing-separator.csv": CSV.replace("\n", ",\n"),
    "spaces.csv": CSV.replace("One,", "One, ").replace('”"', '”" '),
    "repeated-header.csv": CSV.replace("\nNA", "\ntitle,text\nNA"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "plain.jsonl": JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "two-members.jsonl.gz": gzip.compress(JSONL[:9].encode()) + gzip.compress(JSONL[9:].encode()),
    "packed.JSONL.ZST": pa.compress(JSONL.encode("utf-16"), "zstd", asbytes=True),
    "lines.json.gz": gzip.compress(JSONL.encode()),
    "packed.csv.bz2": bz2.compress(CSV.encode("cp1252")),
    "bom.jsonl": JSONL.encode("utf-8-sig"),
    "powershell.jsonl": JSONL.replace("\n", "\r\n").encode("utf-16"),
    "blank-lines.jsonl": JSONL.replace("\n", "\n \n"),
    "key-case.jsonl": JSONL.replace('"text"', '"Text"'),
    "array.jsonl": json.dumps(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "cp1252.json": json.dumps(RECORDS, ensure_ascii=False).encode("cp1252"),
    "lines.json": JSONL,
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "by-column.json": json.dumps({key: [record[key] for record in RECORDS] for key in ("title", "text")}),
    "pandas.json": json.dumps({key: {i: r[key] for i, r in enumerate(RECORDS)} for key in ("title", "text")}),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows_however_they_were_saved(tmp_path, name):
    assert read(saved(tmp_path, name, SAME[name])) == ROWS


def test_parquet_gives_the_same_rows(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS).rename_columns(["Title", "TEXT"]), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("one-column.csv", 'text\nred, green\n"a ""b"", c"\nx;y\n', ["red, green", 'a "b", c', "x;y"]),
        ("raw-quotes.tsv", 'id\ttext\n1\t"Go," she said\n2\tb\n', ['"Go," she said', "b"]),
        ("raw-quotes.csv", 'text\n"Go," she said\nb\n', ['"Go," she said', "b"]),
        ("inner-quotes.csv", 'id,text\n1,"say ""a"" , then ""b"" \nend"\n', ['say "a" , then "b" \nend']),
        ("multiline.csv", 'text,id\r\n"a\r\n\r\nb",1\r\n', ["a\n\nb"]),
        ("long-cell.csv", "text\n" + "a" * 200_000, ["a" * 200_000]),
        ("numbers.jsonl", '{"text": 1.50}\n{"text": "\\ud83d cut"}\n{"text": NaN}\n', ["1.50", "cut"]),
        ("separators.jsonl", '{"text": "a\u2028b"}\n', ["a\u2028b"]),
        ("strings.json", '["a", "b"]', ["a", "b"]),
        ("lines.txt", "a \r\n\r\nb\r\nc".encode("utf-16"), ["a", "b", "c"]),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-6:] else "",
)
def test_awkward_cells_are_kept_as_typed(tmp_path, name, content, texts):
    assert [row.text for row in read(saved(tmp_path, name, content))] == texts


REFUSED = {
    "no-column.csv": ("body\na\n", "no 'text' column"),
    "no-column.jsonl": ('{"body": "a"}\n', "no 'text' column; it has body"),
    "twice.csv": ("text,Text\na,b\n", "more than one 'text'"),
    "twice.jsonl": ('{"text": "a", "Text": "b"}', "differ only in letter case"),
    "unquoted.csv": ("title,text\na,b\nc,d,e\n", "line 3: 3 cells"),
    "unclosed.csv": ('title,text\na,"b\nc,d\n', "line 2: a quote is not closed"),
    "empty.csv": ("", "is empty"),
    "header-only.csv": ("text\n", "is empty"),
    "cut-short.jsonl": ('{"text": "a"}\n{"text": "b', "line 2: invalid JSON"),
    "indented.jsonl": (json.dumps(RECORDS, indent=1), "rename it to .json"),
    "lists.jsonl": ('["good film", "pos"]', "expected records"),
    "comma.json": ('[{"text": "a"},]', "trailing commas"),
    "list-cell.jsonl": ('{"text": ["a"]}', "record 1: a cell holds a list"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "cp1252.jsonl": (JSONL.encode("cp1252"), "Save it as UTF-8"),
    "no-bom.txt": ("plain words".encode("utf-16-le"), "byte-order mark"),
    "not.parquet": ("text\na\n", "Cannot read"),
    "sheet.xlsx": ("PK", "is no Excel workbook"),
    "sheet.xls": ("PK", "not in a format"),
    "not.arrow": ("text\na\n", "Cannot read"),
    "not.jsonl.gz": (JSONL, "Cannot read"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "Cannot read"),
    "cut.jsonl.zst": (pa.compress(JSONL.encode(), "zstd", asbytes=True)[:-12], "Cannot read"),
    "packed.parquet.gz": ("", "Unpack it"),
    "stray.csv": (
        "text\n" + "a\n" * 5 + '"b\n' + "c\n" * 26 + 'd"\n' + "e\n" * 7,
        "line 7: a quoted cell spans 28",
    ),
    "stray-wide.csv": ('id,text\n1,a\n2,"b\n' + "3,c\n" * 26 + '4,d"\n5,e', "line 3: a quoted cell spans 28"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(UserError, match=cause) as refusal:
        read(saved(tmp_path, name, content))
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("cut.txt", "Café crème".encode() + b"\xc3", "read as cp1252"),
        ("no-header.csv", "id,type,body\n1,text,Hello\n2,image,Bye\n", "line 2 is the header"),
        ("stray.tsv", 'id\ttext\n1\t"a\n2\tb"\n', "its quotes are stray"),
        ("stray.csv", 'text\na\n"b\nc"\nd\n', "line 3: a quoted cell spans 2 lines"),
        ("near.csv", "text,labels\na,b\n", "'labels' was not used"),
    ],
)
def test_a_doubtful_reading_is_pointed_out(tmp_path, name, content, note):
    notes = []
    read(saved(tmp_path, name, content), notes)
    assert note in notes[0]


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_WHOLE_FILE_BYTES", 10)
    monkeypatch.setattr(formats, "MAX_JSON_LINE_CHARACTERS", 10)
    with pytest.raises(UserError, match="JSONL or Parquet"):
        read(saved(tmp_path, "a.csv", CSV))
    with pytest.raises(UserError, match="line 1 is over the limit"):
        read(saved(tmp_path, "a.jsonl", JSONL))


def test_a_compressed_file_is_limited_by_what_it_unpacks_to(tmp_path, monkeypatch):
    sheet = workbook(tmp_path, Sheet=[["text"], *[["a"]] * 500])
    monkeypatch.setattr(decoding, "MAX_WHOLE_FILE_BYTES", 20_000)
    for path in (saved(tmp_path, "a.txt.gz", gzip.compress(b"a\n" * 20_000)), sheet):
        assert path.stat().st_size < 20_000
        with pytest.raises(UserError, match="read whole"):
            read(path)
    with pytest.raises(UserError, match="over 1,000,000 lines"):
        read(saved(tmp_path, "a.jsonl.gz", gzip.compress(b"\n" * 2_000_000)))
    monkeypatch.setattr(compression, "ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="over 100 times its size"):
        read(saved(tmp_path, "a.jsonl.gz", gzip.compress(b"\n" * 100_000)))


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_gives_the_same_rows(tmp_path, writer):
    rows = pa.Table.from_pylist(RECORDS)
    with writer(tmp_path / "a.arrow", rows.schema) as file:
        file.write_table(rows, max_chunksize=2)
    assert read(tmp_path / "a.arrow") == ROWS


def workbook(folder, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_a_workbook_gives_the_same_rows(tmp_path):
    rows = [["Text"], [], [None, "Title ", "TEXT"], [1, "One", ROWS[0].text], [], [2, "NA", "007"]]
    rows += [[3, date(2024, 1, 1), "null"], [5, "x", "#DIV/0!"], [4, 0.1 + 0.2, "a_x000D_\nb"]]
    assert read(workbook(tmp_path, Cover=[["About"]], Data=rows)) == [*ROWS, Row("a\nb", "0.3")]
    with pytest.raises(UserError, match="several sheets: train, test"):
        read(workbook(tmp_path, train=rows, test=rows))
    with pytest.raises(UserError, match=r"no 'text' column .*'body'"):
        read(workbook(tmp_path, Data=[["body"], ["a"]]))


@pytest.mark.parametrize(
    ("content", "title", "text"),
    [
        ("# Tort #\n\nA wrong.\n## Kinds", "Tort", "A wrong.\n## Kinds"),
        ("\ufeff\r\nTort\r\n====\r\nA wrong.", "Tort", "A wrong."),
        ("```sh\n# a comment\n```\n## Tort\nA", "Tort", "```sh\n# a comment\n```\n## Tort\nA"),
        ('---\ntitle: "Tort"\ntags: law\n---\nA wrong.\n## Kinds', "Tort", "A wrong.\n## Kinds"),
        ("```sh\nls\n```\nThen:\n```sh\ncd\n```\n", "", "```sh\nls\n```\nThen:\n```sh\ncd\n```"),
        ("# Tort\n\n    if a:\n        b\n", "Tort", "    if a:\n        b"),
        ("A wrong.\n\n#hashtag", "", "A wrong.\n\n#hashtag"),
    ],
)
def test_a_document_has_its_first_heading_as_title(tmp_path, content, title, text):
    assert read(saved(tmp_path, "a.md", content)) == [Row(text, title)]


def test_a_column_that_the_kind_does_not_read_may_hold_anything(tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"text": "a", "label": [1, 2], "pair": {}}')
    spec = "kind: language_modelling\ntasks: [{name: a, train: a.jsonl}]"
    assert read(saved(tmp_path, "a.yaml", spec)) == [Row("a")]
    with pytest.raises(UserError, match="holds a list"):
        read(path)
    assert read(saved(tmp_path, "b.jsonl", '{"text": "a", "label": 1, "title": []}')) == [Row("a", label="1")]


def test_a_stream_file_sets_encoding_columns_and_paragraphs(tmp_path):
    saved(tmp_path, "a.csv", "Body,Head,Lead\nмир,дом,да\n".encode("koi8-r"))
    spec = "tasks: [{name: a, train: a.csv, encoding: koi8-r, columns: {text: [Lead, Body], title: Head}}]"
    assert read(saved(tmp_path, "a.yaml", spec)) == [Row("да мир", "дом")]
    book, notes = saved(tmp_path, "b.txt", "a\nb\n\nc\nd\n \n\ne\nf\n"), []
    assert len(read(book, notes)) == 6
    assert "documents: paragraphs" in notes[0]
    spec = "tasks: [{name: b, train: b.txt, documents: paragraphs}]"
    assert [row.text for row in read(saved(tmp_path, "b.yaml", spec))] == ["a\nb", "c\nd", "e\nf"]


cells = st.text(st.sampled_from("ab,;\t|\" \n\r'é醋\\"), max_size=12)


@given(
    st.lists(st.tuples(cells, cells.filter(str.strip)), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("title", "text"), *rows])
    path = saved(tmp_path_factory.mktemp("csv"), "a.csv", buffer.getvalue().encode(encoding))
    assert read(path) == [Row(clean_text(text), clean_text(title)) for title, text in rows]
