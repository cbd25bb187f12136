"""`domains-paper`, on files in the layout of its four data sets."""

import gzip
import io
import random
from collections import Counter

import pandas as pd
import pytest

from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.config.request import Request
from clbench.data.documents import without_title
from clbench.data.streams import find_stream
from clbench.runs.plan.configuration import Configuration, find_parts
from helpers import sentences
from stand_in_hub import serving


def basque(count):
    texts = enumerate(sentences("farm", count, 25))
    return pd.DataFrame({"source": "x", "title": f"Berria {n}", "text": f"Berria {n}\n{t}"} for n, t in texts)


def law(count):
    return pd.DataFrame(
        {
            "Unnamed: 0": n,
            "article_num": f"{n:03}" if n % 7 else None,
            "texte_titre": "Code civil",
            "texte_contexte": "Livre I\nTitre II",
            "article_contenu_text": text if n != 5 else None,
            "article_contenu_text_en": "not this",
        }
        for n, text in enumerate(sentences("sea", count, 25))
    )


def climate(documents):
    return pd.DataFrame(
        {
            "document_id": f"doc.{n}",
            "text_block.index": index,
            "text_block.text": f"block {index} of {n} cloud star moon" if n != 3 else None,
            "document_metadata.document_title": None,
            "document_metadata.family_title": f"Plan {n}",
            "document_metadata.description": "On rain",
        }
        for n in documents
        for index in (10, 2, 1)
    )


def general(rows):
    texts = sentences("general", 80, 25)[rows]
    return pd.DataFrame({"text": text, "meta": {"redpajama_set_name": "C4"}} for text in texts)


def rows_of(tmp_path, task, path, table):
    (tmp_path / path).mkdir(parents=True)
    table.to_parquet(tmp_path / path / "train.parquet")
    (source,) = find_stream("domains-paper", []).open([task], [tmp_path], [])
    return [row for row in source.train(100) if row.text]


def test_a_title_that_opens_the_text_is_context_only(tmp_path):
    rows = rows_of(tmp_path, "basque", "orai-nlp/ZelaiHandi", basque(3))
    assert [(row.title, row.text) for row in rows] == [
        (f"Berria {n}", text) for n, text in enumerate(sentences("farm", 3, 25))
    ]


def test_an_article_has_its_code_number_and_headings_as_context(tmp_path):
    first, second, *rest = rows_of(tmp_path, "french-law", "harvard-lil/cold-french-law", law(8))
    assert (first.title, second.title, len(rest)) == ("Code civil", "Code civil 001", 5)
    assert (second.abstract, second.text) == ("Livre I\nTitre II", sentences("sea", 2, 25)[1])


@pytest.mark.parametrize("interleaved", [False, True])
def test_blocks_become_documents_in_their_order(tmp_path, interleaved):
    blocks = climate(range(5)).sample(frac=1, random_state=0) if interleaved else climate(range(5))
    rows = rows_of(tmp_path, "climate", "ClimatePolicyRadar/all-document-text-data", blocks)
    assert {row.title: row.text for row in rows} == {
        f"Plan {n}": "\n".join(f"block {index} of {n} cloud star moon" for index in (1, 2, 10))
        for n in (0, 1, 2, 4)
    }


@pytest.mark.parametrize(
    ("text", "title", "rest"),
    [
        ("Euria. Gaur ari du", "euria", "Gaur ari du"),
        ("Bilbo hiri bat da", "Bilbo", "Bilbo hiri bat da"),
        ("Bilbotarrak\nbai", "Bilbo", "Bilbotarrak\nbai"),
        ("Lau hitzeko  izenburu bat Testua", "Lau hitzeko izenburu bat", "Testua"),
        ("(a+) b", "", "(a+) b"),
    ],
)
def test_only_a_heading_is_stripped(text, title, rest):
    assert without_title(text, title) == rest


def test_a_capped_run_streams_only_what_it_needs(reach, run_language):
    def parquet(table):
        table.to_parquet(file := io.BytesIO())
        return file.getvalue()

    noise = random.Random(0)
    long_tail = pd.DataFrame(
        {"source": "x", "title": "", "text": noise.randbytes(9000).hex()} for _ in range(4000)
    )
    lines = pd.concat([basque(3000), long_tail]).to_json(orient="records", lines=True)
    shards = {f"part-{n}.parquet": parquet(climate(range(n * 3000, (n + 1) * 3000))) for n in range(4)}
    splits = {"train": slice(0, 1), "validation": slice(40), "test": slice(40, 80)}
    repositories = {
        "orai-nlp/ZelaiHandi": {"zelaiHandi.jsonl.gz": gzip.compress(lines.encode(), 1)},
        "harvard-lil/cold-french-law": {"cold-french-law.csv": law(80).to_csv(index=False).encode()},
        "ClimatePolicyRadar/all-document-text-data": shards,
        "DKYoon/SlimPajama-6B": {
            f"data/{s}-00000-of-00001.parquet": parquet(general(r)) for s, r in splits.items()
        },
    }
    sent = Counter()
    with serving({(name, "main"): files for name, files in repositories.items()}, sent) as address:
        reach(address)
        result = run_language("cacpt+replay", stream="domains-paper")
    assert result.data_origins == dict.fromkeys(["basque", "french-law", "climate", "general"], "hub")
    assert sent["part-0.parquet"] and not sent["part-3.parquet"]
    assert (
        0 < sent["zelaiHandi.jsonl.gz"] < len(repositories["orai-nlp/ZelaiHandi"]["zelaiHandi.jsonl.gz"]) / 2
    )


def test_the_paper_preset_is_the_papers():
    request = Request(["cacpt", "llama_pro"], "domains-paper", preset="paper")
    configuration = Configuration(
        request, find_parts(request.strategies), find_stream(request.stream, []), []
    )
    resolved = configuration.resolve(LANGUAGE_MODELLING)
    assert (resolved.model, resolved.settings.lr, resolved.settings.batch_size) == (
        "meta-llama/Llama-3.1-8B",
        2e-5,
        64,
    )
    assert configuration.strategy.by_name["llama_pro"].settings.positions == tuple(range(18, 40, 3))
