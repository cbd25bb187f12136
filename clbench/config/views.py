"""The ways to score a run, each with the figures that a board shows for it."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Measure:
    """A figure that a board has a column for."""

    key: str
    """Its name in a result's `metrics` or `cost`."""
    title: str
    meaning: str
    decimals: int = 1
    higher_is_better: bool = False
    unit: float = 1
    """What the stored number is divided by."""

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


@dataclass(frozen=True)
class View:
    """One way to score a run. `learning` and `forgetting` are the axes of its trade-off plot."""

    name: str
    meaning: str
    per_task: str
    """What a single task's score is."""
    matrix: str
    """The key in a result's `matrices`."""
    quantity: str
    """What that matrix holds."""
    measures: tuple[Measure, ...]
    """The first is the score, which ranks."""
    learning: Measure
    forgetting: Measure
    tells_task: bool = False
    """Whether the strategy is told which task an example belongs to."""

    @property
    def score(self) -> Measure:
        return self.measures[0]


_FA = Measure("fa", "FA", "FA is the final accuracy in percent, as a mean over all tasks.", 1, True)
_FM = Measure("fm", "FM", "Forgetting: how many points earlier tasks end below their best.")
_AVG_ACC = Measure("avg_acc", "AvgAcc", "Accuracy on the tasks seen so far, averaged over stages.", 1, True)
_LEARNED = Measure("learned", "Accuracy when just trained", "The mean of the matrix's diagonal.", 1, True)
_BITS = Measure(
    "rank_bpb", "Bits/byte", "Bits/byte is the final loss, half on the domains and half on general text.", 3
)
_DOMAIN = Measure("domain_ppl", "Domain PPL", "Final perplexity on the domains, as a geometric mean.")
_GENERAL = Measure("general_ppl", "General PPL", "Final perplexity on general text, which is no task.")
_FM_BITS = Measure(
    "fm_bpb", "FM", "Forgetting: the bits per byte that earlier domains end above their best.", 3
)

TASK_AGNOSTIC = View(
    "task-agnostic",
    "The strategy is not told the task, and chooses among all classes.",
    "Scores are final task-agnostic accuracies, in percent.",
    "accuracy",
    "accuracy",
    (_FA, _FM, _AVG_ACC),
    _LEARNED,
    _FM,
)
TASK_AWARE = replace(
    TASK_AGNOSTIC,
    name="task-aware",
    meaning="The strategy is told the task, and chooses among that task's classes.",
    per_task="Scores are final task-aware accuracies, in percent.",
    matrix="task_aware_accuracy",
    tells_task=True,
)
LANGUAGE = View(
    "perplexity",
    "Learning the domains and keeping general text count equally.",
    "Scores are final bits per byte, where lower is better.",
    "perplexity",
    "perplexity",
    (_BITS, _DOMAIN, _GENERAL, _FM_BITS),
    _DOMAIN,
    _GENERAL,
)
QUESTIONS = View(
    "questions",
    "The model is asked about its documents, without them.",
    "Scores are the questions answered right at the end, in percent.",
    "question_accuracy",
    "questions right",
    (
        replace(_FA, meaning="FA is the percentage of questions answered right at the end."),
        _FM,
        _AVG_ACC,
        Measure(
            "new_value", "New value", "How often a corrected fact gets its new value, in percent.", 0, True
        ),
        Measure("stale_value", "Stale value", "How often it still gets its old value, in percent.", 0),
        _GENERAL,
        Measure(
            "checks_kept",
            "Checks kept",
            "The percentage of the base model's chat checks that are kept.",
            0,
            True,
        ),
    ),
    _LEARNED,
    _FM,
)
_ANSWERS_FA = replace(_FA, meaning="FA is the final score from 0 to 100, as a mean over all tasks.")
ANSWERS = View(
    "answers",
    "The model is not told the task, and its answers are scored by exact match or ROUGE-L.",
    "Scores are the final exact match or ROUGE-L, from 0 to 100.",
    "score",
    "score",
    (
        _ANSWERS_FA,
        _FM,
        replace(_AVG_ACC, meaning="The score on the tasks seen so far, averaged over stages."),
        _GENERAL,
    ),
    replace(_LEARNED, title="Score when just trained"),
    _FM,
)

TOKENS = Measure(
    "tokens_processed", "Tokens (k)", "Thousands of tokens in training, extra passes included.", unit=1e3
)
SECONDS = Measure("train_seconds", "Time (s)", "Training time, on each run's own hardware.", 0)
STORED = Measure("stored_bytes", "Stored (MB)", "What is kept beyond the plain model.", 2, unit=1e6)
COSTS = (TOKENS, SECONDS, STORED)
