import pytest
import transformers

from clbench.data.turns import Turn
from clbench.evaluation.chat_checks.asking import run_checks
from clbench.evaluation.chat_checks.checks import load_checks
from clbench.evaluation.scoring import BareModel
from clbench.models.causal import CausalModel
from clbench.models.chat import ChatModel, is_chat_model
from clbench.models.shortcuts import enable_shortcuts
from models.chat_templates import chat, tiny_backbone


@pytest.mark.parametrize("name", ["plain", "switched", "always open", "channels"])
def test_a_model_that_writes_the_right_answers_in_its_template_passes(name, monkeypatch):
    tokenizer, template = chat(name)
    model = ChatModel(tiny_backbone(tokenizer), tokenizer).eval()
    capital = load_checks("validation")[0]
    call = next(check for check in load_checks("validation") if check.call)
    known = [(capital, Turn("assistant", "It is Berlin."))]
    known += [] if name == "always open" else [(call, call.right_call())]
    written = []
    for check, answer in known:
        prompt = template.prompt(check.turns())
        written.append((*prompt, *template.answer(check.turns(), prompt, answer)))

    def answers(prompts, _):
        unknown = [template.end_of_turn]
        return [next((list(w[len(p) :]) for w in written if w[: len(p)] == p), unknown) for p in prompts]

    monkeypatch.setattr(model, "answers", answers)
    found = run_checks(BareModel(model, "fp32"), "validation")
    assert [answer.question for answer in found if answer.passed] == [check.ask for check, _ in known]
    assert found[0].answer == "It is Berlin."
    assert ("tools" in {answer.group for answer in found}) == (name != "always open")


def test_the_answers_depend_on_neither_the_kind_nor_shortcuts_and_leave_no_trace(monkeypatch):
    monkeypatch.setattr("clbench.evaluation.chat_checks.asking.load_checks", lambda s: load_checks(s)[:5])
    tokenizer = chat("plain")[0]
    plain, fast = (cls(tiny_backbone(tokenizer), tokenizer).eval() for cls in (CausalModel, ChatModel))
    enable_shortcuts(fast)
    settings, hooks = plain.backbone.generation_config, len(plain.head._forward_hooks)
    found = run_checks(BareModel(plain, "fp32"), rows_at_once=2)
    assert fast.fast_answers and found == run_checks(BareModel(fast, "fp32"))
    assert len({answer.answer for answer in found}) > 1
    assert plain.backbone.generation_config is settings and len(plain.head._forward_hooks) == hooks


def test_the_template_that_clbench_gives_makes_no_chat_model(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))
    assert is_chat_model(CausalModel(tiny_backbone(tokenizer), tokenizer))
    tokenizer.chat_template = None
    assert not is_chat_model(ChatModel(tiny_backbone(tokenizer), tokenizer))
