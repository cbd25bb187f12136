"""Whether the language strategies, given no settings, improve a model on corpora of the user's own.

CORPORA is a folder with a subfolder for each corpus, and one named `general`. A strategy passes if it ends
with its domains better than the base model's, and is not worse than `cpt` on both the domains and general
text. The same command goes on where it was stopped.

    python benchmarks/defaults.py CORPORA --pair A,B... [--model NAME] [--strategy NAME]... [--set KEY=VALUE]
"""

import gc
import time
from pathlib import Path
from typing import Annotated

import typer

import clbench
from clbench.config.allocator import reuse_freed_memory
from clbench.runs.plan.registry import available, find


def language_strategies() -> list[str]:
    """Without `finetune`, which is `cpt` under another name."""
    names = [name for name in available() if not name.startswith("avalanche:") and name != "finetune"]
    return [name for name in names if "language_modelling" in find(name).cls.traits.kinds]


def faults(result: clbench.Result, plain: clbench.Result) -> list[str]:
    own, found = result.metrics, []
    if own.domain_ppl >= own.base_domain_ppl:
        found.append("domains worse than the base model's")
    if own.domain_ppl > plain.metrics.domain_ppl and own.general_ppl > plain.metrics.general_ppl:
        found.append("worse than cpt on both")
    return found


def changes(result: clbench.Result) -> str:
    base, *_, final = result.matrices["perplexity"]
    each = ", ".join(f"{name} {final[n] / base[n] - 1:+.1%}" for n, name in enumerate(result.tasks))
    domains = result.metrics.domain_ppl / result.metrics.base_domain_ppl - 1
    return f"domains {domains:+.2%} ({each}), general {result.metrics.general_ppl_ratio - 1:+.2%}"


def main(
    corpora: Path,
    pair: Annotated[list[str], typer.Option(help="Two of the corpora, as A,B.")],
    model: str = "EleutherAI/pythia-14m",
    strategy: list[str] | None = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for every run.")] = None,
    out: Path = Path("runs/defaults"),
) -> None:
    reuse_freed_memory()
    given = dict(setting.split("=", 1) for setting in settings or ())
    shared = {"model": model, "settings": given, "out": out, "keep_checkpoint": False, "quiet": True}
    for tasks in pair:
        results = {}
        for name in dict.fromkeys(["cpt", *(strategy or language_strategies())]):
            gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
            start = time.process_time()
            result = results[name] = clbench.run(name, corpora, tasks=tasks, **shared)
            verdict = "; ".join(faults(result, results["cpt"])) or "passes"
            print(
                f"{model} {name} at lr {result.settings['lr']:g}: {changes(result)}: {verdict} "
                f"({time.process_time() - start:.0f} s)",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
