"""Language modelling: next-token loss on windows, scored on every domain and on general text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from clbench.config.errors import UserError
from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.config.notes import Note, NoteCode
from clbench.data.examples import GENERAL, NO_EXAMPLES, Example, Examples, TaskInfo
from clbench.data.selection import Rows, Selection
from clbench.kinds.base import Kind, Predictor, Task, Toy
from clbench.kinds.language_modelling.asking import Examiner
from clbench.kinds.language_modelling.toy import LanguageToy
from clbench.kinds.language_modelling.windows import WindowCutter
from clbench.models.causal import CausalModel, open_causal_model
from clbench.models.model import Batch, Inputs, Output
from clbench.models.pretrained import Pretrained
from clbench.results.language_modelling import LanguageResult, WindowScores
from clbench.results.schema import Draft, HeadlineView, Result

_MAX_MEAN_LOSS = 300  # Beyond this, the square of a perplexity overflows.
STEERING_WINDOWS = 48
"""Of each general text. A rise of 2% is then known to about half a point."""


class LanguageModelling(Kind):
    description = LANGUAGE_MODELLING
    model_type = CausalModel
    toy: ClassVar[Toy] = LanguageToy()
    offers_general_text = True
    model: CausalModel

    @classmethod
    def open_model(cls, name: str, **parts: Any) -> Pretrained:
        return open_causal_model(name, **parts)

    def load_weights(self, source: Pretrained | None = None) -> None:
        super().load_weights(source)
        if self.model.sees_later_tokens():
            raise UserError(
                f"{self.description.title.capitalize()} needs a causal model, but what "
                f"{self.pretrained.name} predicts depends on later tokens: it would see the token that it is "
                "scored on."
            )

    def read(self, tasks: Sequence[Selection], general: Sequence[Selection], notes: list[str]) -> None:
        settings = self.settings
        # The last target is never an input, which leaves one more position.
        room = self.model.max_positions - settings.max_length + 1
        if room < settings.max_length // 4:
            text = f"Windows this long leave room for only {room} tokens of a title as context."
            notes.append(Note(text, NoteCode.TRAINING_ONLY))
        self._read_general(general, min(settings.max_length // 4, room))
        self.tasks = [
            Task(
                TaskInfo(index, domain.name),
                self._windows(domain.train, index, settings.train_size),
                self._windows(domain.eval, index, settings.eval_size),
                domain.questions,
            )
            for index, domain in enumerate(tasks)
        ]

    def _read_general(self, general: Sequence[Selection], metadata_length: int) -> None:
        self._cutter = WindowCutter(self.model.tokenizer, self.settings.max_length, metadata_length)
        self._general = general
        self._scored_texts = [
            replace(self._as_task(text.name, text.eval, self.settings.eval_size), questions=text.questions)
            for text in general
        ]

    def _as_task(self, name: str, rows: Rows, cap: int | None) -> Task:
        return Task(TaskInfo(GENERAL, name), NO_EXAMPLES, self._windows(rows, GENERAL, cap))

    def steering_texts(self) -> list[Task]:
        texts = [*self._general, *self.guarded]
        return [
            self._as_task(text.name, text.validation(STEERING_WINDOWS), STEERING_WINDOWS) for text in texts
        ]

    def _windows(self, rows: Rows, task: int, cap: int | None) -> Examples:
        return self.tokenised(self._cutter.cut(rows, task, cap), rows, task, cap)

    def general_text(self) -> Examples:
        return self._windows(self._general[0].train, GENERAL, self.settings.train_size)

    def metadata(self, text: str) -> tuple[int, ...]:
        return self._cutter.metadata(text)

    def total_weight(self, example: Example) -> float:
        return sum(example.weights) if example.weights else len(example.tokens)

    def _context(self, example: Example) -> tuple[int, ...]:
        """The tokens before the example's first target."""
        return example.context if example.is_chat else (self.model.start_token, *example.context)

    def collate(self, examples: Sequence[Example]) -> Batch:
        contexts = list(map(self._context, examples))
        sequences = [(*context, *example.tokens) for context, example in zip(contexts, examples, strict=True)]
        tokens = self.padded(sequences, self.model.start_token)
        # Padding is told from EOS by its position, never by its id: they are often the same token.
        real = self.padded([[1] * (len(sequence) - 1) for sequence in sequences])
        weights = self.padded(
            [
                [0.0] * (len(context) - 1) + _weights(example)
                for context, example in zip(contexts, examples, strict=True)
            ]
        ).float()
        wanted = weights != 0
        inputs = Inputs(tokens[:, :-1], real, predict_at=wanted)
        soft = any(example.soft_targets for example in examples)
        targets = _soft_targets(examples).to(tokens.device) if soft else tokens[:, 1:][wanted]
        return Batch(examples, inputs, targets, weights[wanted])

    def weighted_loss(self, output: Output, batch: Batch, weights: Tensor) -> Tensor:
        return output.weighted_cross_entropy(batch.targets, weights)

    def scored_after(self, tasks_done: int) -> list[Task]:
        return [*self.tasks, *self._scored_texts]

    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        examiner, found = Examiner(predictor, self.model, self.collate, self.settings.micro_batch_size), {}
        for task in tasks:
            scores = found[task.info.name] = self._score_rows(predictor, task, advance)
            if task.questions:
                scores.right = examiner.marks(task.questions)
                if task.open_book and all(question.passage for question in task.questions):
                    scores.right_with_passage = examiner.marks(task.questions, with_passage=True)
        return found

    def _score_rows(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> Any:
        return self.score_windows(predictor, task, advance)

    def result(self, draft: Draft, headline_view: HeadlineView) -> Result:
        return LanguageResult.from_scores(draft, headline_view == "questions")

    def figures(self, task: str, scores: dict[str, Any]) -> dict[str, float]:
        return {"perplexity": WindowScores.model_validate(scores).perplexity()}

    def score_windows(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> WindowScores:
        rows: dict[int, tuple[float, int, int, int]] = {}
        longest = max(len(window.tokens) for window in task.eval)
        sums, counts = torch.zeros(2, longest, dtype=torch.float64)

        def measure(item: tuple[list[int], Batch]) -> tuple[list[int], Sequence[Example], Tensor]:
            positions, batch = item
            with predictor.autocast():
                losses = predictor.predict(batch.inputs, None).cross_entropy(batch.targets)
            return positions, batch.examples, losses.cpu().double()

        for positions, windows, losses in predictor.map(measure, self.batches(task.eval)):
            by_window = losses.split([len(window.tokens) for window in windows])
            for position, window, loss in zip(positions, windows, by_window, strict=True):
                if not loss.mean() < _MAX_MEAN_LOSS:
                    raise FloatingPointError(f"the loss on '{task.info.name}' is {loss.mean():.3g}")
                rows[position] = (round(loss.sum().item(), 6), len(loss), window.text_bytes, window.document)
                sums[: len(loss)] += loss
                counts[: len(loss)] += 1
            advance(len(positions))
        loss_sums, tokens, text_bytes, documents = zip(*(rows[at] for at in sorted(rows)), strict=True)
        by_position = (sums / counts).round(decimals=4).tolist()
        return WindowScores(
            loss=list(loss_sums),
            tokens=list(tokens),
            text_bytes=list(text_bytes),
            loss_by_position=by_position,
            documents=list(documents),
        )


def _soft_targets(windows: Sequence[Example]) -> Tensor:
    """A row of target tokens for each predicted position.

    Short rows are repeated until all have one width, which leaves their mean loss as it is.
    """
    tables = [torch.tensor(w.soft_targets or w.tokens).view(len(w.tokens), -1) for w in windows]
    width = math.lcm(*(table.shape[1] for table in tables))
    wanted = torch.tensor([weight != 0 for w in windows for weight in _weights(w)])
    return torch.cat([table.repeat(1, width // table.shape[1]) for table in tables])[wanted]


def _weights(window: Example) -> list[float]:
    return list(window.weights or [1.0] * len(window.tokens))
