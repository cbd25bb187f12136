import math
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, trainers

from clbench import Example, UserError
from clbench.data.rows import Row
from clbench.kinds.language_modelling import windows as windows_module
from clbench.kinds.language_modelling.windows import WindowCutter
from clbench.reporting.entry import read_entry
from clbench.results.verify import contradictions
from helpers import CAUSAL, SMALL, Bench, save_tiny_model, sentences


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))


def test_35_tokens_in_windows_of_16_are_each_scored_once(tokenizer, corpora, tiny):
    text = " ".join(["cow"] * 34)
    windows = list(WindowCutter(tokenizer, 16, 4).cut([Row(text)], 0, None))
    batch = Bench("cpt", corpora, tiny("gpt2"), **SMALL).kind.collate(windows)
    assert [len(window.tokens) for window in windows] == [15, 15, 5]
    # The padding is EOS too, but only the real one is a target.
    assert batch.targets.tolist() == [*tokenizer.encode(text), tokenizer.eos_token_id]
    assert batch.inputs.input_ids[:, 0].tolist() == [tokenizer.bos_token_id] * 3


@given(st.text(min_size=1), st.integers(4, 12), st.integers(1, 9))
def test_windows_share_out_tokens_and_bytes_exactly(tokenizer, text, length, cap):
    cutter = WindowCutter(tokenizer, length, 0)
    windows = list(cutter.cut([Row(text)], 0, None))
    assert [token for window in windows for token in window.tokens] == [*tokenizer.encode(text), 0]
    assert sum(window.text_bytes for window in windows) == len(text.encode())
    assert list(cutter.cut([Row(text)], 0, cap)) == windows[:cap]


def prefixing_tokenizer():
    """Like Llama 2's: it puts a space before any text, and merges across spaces."""
    raw = Tokenizer(models.BPE(unk_token="<eos>"))
    raw.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = trainers.BpeTrainer(special_tokens=["<eos>"], vocab_size=60, max_token_length=6)
    raw.train_from_iterator([*sentences("farm", 20), "a" * 64, "1234" * 9 + "\n語"], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=raw, eos_token="<eos>")


@pytest.mark.parametrize("prefixing", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "\n\n ".join(sentences("farm", 150)),
        "語🙂cow" * 1500,
        "cow " + "a" * 9001,
        "cow" + " " * 7000 + "1234" * 900,
    ],
    ids=["prose", "unspaced", "one word", "blank"],
)
def test_a_document_tokenised_in_pieces_gives_the_same_windows(tokenizer, monkeypatch, text, prefixing):
    tokenizer = prefixing_tokenizer() if prefixing else tokenizer
    cutter = WindowCutter(tokenizer, 16, 0)
    whole = list(cutter.cut([Row(text)], 0, None))
    monkeypatch.setattr(windows_module, "_PIECE_CHARACTERS", 1001)
    assert list(cutter.cut([Row(text)], 0, None)) == whole
    assert [token for window in whole for token in window.tokens] == [*tokenizer.encode(text), 0]


def test_the_tokenizer_never_gets_a_long_document_whole(tokenizer):
    lengths = []

    def measuring(text, **options):
        lengths.append(len(text))
        return tokenizer(text, **options)

    measuring.eos_token_id = 0
    windows = WindowCutter(measuring, 1001, 0).cut([Row(" harbour" * 30_000)], 0, None)
    assert sum(len(window.tokens) for window in windows) == 30_001
    assert max(lengths) < 70_000 and sum(lengths) < 250_000


def test_a_quoted_special_token_is_text(tokenizer):
    (window,) = WindowCutter(tokenizer, 32, 0).cut([Row("cow <eos> cow")], 0, None)
    assert window.tokens.count(tokenizer.eos_token_id) == 1


def test_a_capped_run_tokenises_little_and_draws_on_several_documents(tokenizer):
    class Counting:
        eos_token_id, characters = 0, 0

        def __call__(self, text, **options):
            self.characters += len(text)
            return tokenizer(text, **options)

    counting, words = Counting(), ["cow", "sea", "sky", "oak"]
    books = [Row(f"{word} " * 100_000) for word in words]
    windows = list(WindowCutter(counting, 16, 4).cut(books, 0, 8))
    whole = WindowCutter(tokenizer, 16, 4).cut([Row("cow " * 200)], 0, None)
    assert windows[:4] == list(whole)[:4]
    assert windows[4].tokens != windows[0].tokens
    assert counting.characters < 10_000


@pytest.mark.parametrize("family", CAUSAL)
@pytest.mark.parametrize("micro_batch_size", [1, 5])
def test_scores_equal_transformers_own_loss_on_each_unpadded_window(corpora, tiny, family, micro_batch_size):
    bench = Bench("cacpt", corpora, tiny(family), **SMALL, micro_batch_size=micro_batch_size)
    bench.model.tokenizer.padding_side = "left"
    peer = transformers.AutoModelForCausalLM.from_pretrained(tiny(family))
    sequences = [torch.tensor([[0, *window.tokens]]) for window in bench.tasks[0].eval]
    expected = [peer(ids, labels=ids).loss.item() for ids in sequences]
    scores = bench.score(0)
    assert scores.mean_losses() == pytest.approx(expected, abs=1e-5)
    first_tokens = [peer(ids[:, :2], labels=ids[:, :2]).loss.item() for ids in sequences]
    assert scores.loss_by_position[0] == pytest.approx(sum(first_tokens) / len(first_tokens), abs=1e-4)


def test_context_is_read_but_never_predicted(corpora, tiny):
    bench = Bench("cpt", corpora, tiny("gpt2"), **SMALL)
    plain = Example((5, 6, 7), 0)
    batch = bench.kind.collate([replace(plain, context=(8, 9)), plain])
    losses = bench.model(batch.inputs).cross_entropy(batch.targets)
    assert batch.targets.tolist() == [5, 6, 7, 5, 6, 7]
    assert not torch.allclose(losses[:3], losses[3:])


def test_a_title_longer_than_the_window_and_an_empty_text(run_language, tmp_path):
    rows = "".join(f"{'sheep ' * 500},cow {i}\n" for i in range(30))
    (tmp_path / "long.csv").write_text(f"title,text\n{rows}only a title,\n")
    result = run_language("cacpt", {"max_length": 64}, stream=tmp_path / "long.csv")
    assert all(math.isfinite(loss) and loss > 0 for loss in result.training_loss["long"])
    assert any("1 without text" in note for note in result.notes)
    assert result.general == ["general", "general-news", "general-speeches", "general-code"]


def test_a_16_bit_checkpoint_trains_in_fp32(corpora, tmp_path):
    folder = save_tiny_model("llama", tmp_path / "bf16", torch.bfloat16)
    settings = {"lr": 1e-4, "epochs": 100, "train_size": 1, "schedule": "constant", "warmup": 0}
    bench = Bench("cpt", corpora, folder, **SMALL | settings, precision="bf16")
    norm = bench.model.backbone.model.norm.weight
    assert bench.kind.record.saved_dtype == "bfloat16" and norm.eq(1).all()
    bench.train(0)
    assert norm.max().item() == pytest.approx(1.01, abs=0.005)


def test_a_model_of_the_wrong_kind_is_refused(run_language, tiny):
    with pytest.raises(UserError, match=r"needs a causal model.*'bert'"):
        run_language("cpt", model=tiny("bert"))


def test_several_general_probes_are_scored_and_never_trained(run_language, corpora, tmp_path):
    stream = shutil.copytree(corpora, tmp_path / "stream")
    (stream / "sky.jsonl").rename(stream / "general-sky.jsonl")
    result = run_language("cpt", stream=stream)
    assert (result.tasks, result.general) == (["farm", "sea"], ["general", "general-sky"])
    farm, sea, general, sky = result.matrices["bits_per_byte"][-1]
    assert result.metrics.rank_bpb == pytest.approx((farm + sea + general + sky) / 4)
    assert result.metrics.general_ppl == pytest.approx(
        math.sqrt(math.prod(result.matrices["perplexity"][-1][2:]))
    )
    assert result.training_loss == run_language("cpt", tasks="farm,sea").training_loss
    assert (contradictions(result), len(read_entry(result.path).outcomes)) == ([], 1)
