"""Generation: the loss on a conversation's answers, scored on greedy answers and on any general probes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from clbench.data.conversations import answers_of, turns_of
from clbench.data.examples import GENERAL, NO_EXAMPLES, Example, Examples, TaskInfo, spooled
from clbench.data.rows import Row
from clbench.data.selection import Rows, Selection
from clbench.kinds.base import Predictor, Task
from clbench.kinds.generation.decoding import greedy_answers
from clbench.kinds.generation.prompts import ExampleMaker
from clbench.kinds.generation.toy import GenerationToy
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.models.chat import ChatModel, EncoderDecoder, chat_model, open_chat_model
from clbench.models.model import Batch
from clbench.models.pretrained import Pretrained
from clbench.protocol.errors import UserError
from clbench.protocol.kinds import GENERATION
from clbench.results.answers import ANSWERS_FILE, AnswerLine, exact_match, rouge_l
from clbench.results.generation import AnswerScores
from clbench.results.stages import Stage


class ScoredAnswers(AnswerScores):
    """As a checkpoint holds them. The result leaves the texts out."""

    answers: list[str]


class Generation(LanguageModelling):
    description = GENERATION
    toy = GenerationToy()
    offers_general_text = False  # A few long windows would outweigh all the answers of a batch.
    model: ChatModel

    @classmethod
    def open_model(cls, name: str, **parts: Any) -> Pretrained:
        return open_chat_model(name, **parts)

    def wrap(self, backbone: Any) -> ChatModel:
        model = chat_model(backbone, self.pretrained.tokenizer)
        backbone.generation_config.max_new_tokens = self.settings.max_new_tokens
        return model

    @property
    def scores_general_text(self) -> bool:
        return not isinstance(self.model, EncoderDecoder)

    def read(self, tasks: Sequence[Selection], general: Sequence[Selection], notes: list[str]) -> None:
        self._read_probes(general, metadata_length=0)
        self._scored_rows = {task.name: task.eval for task in tasks}
        self.tasks = [self._task(index, task, notes) for index, task in enumerate(tasks)]

    def _task(self, index: int, selection: Selection, notes: list[str]) -> Task:
        maker = ExampleMaker(self.model, self.settings, index)

        def examples(make: Callable[[Row, int], Iterator[Example]], rows: Rows, cap: int | None) -> Examples:
            return spooled(islice(chain.from_iterable(make(row, n) for n, row in enumerate(rows)), cap))

        train = examples(maker.for_training, selection.train, self.settings.train_size)
        scored = examples(maker.for_scoring, selection.eval, None)
        said = "; ".join(f"{count} {what}" for what, count in maker.counts.items() if count)
        if not scored:
            raise UserError(f"Task '{selection.name}' has nothing left to score: {said}.")
        notes += [f"Task '{selection.name}': {said}."] * bool(said)
        return Task(TaskInfo(index, selection.name), train, scored)

    def general_text(self) -> Examples:
        return NO_EXAMPLES

    def _context(self, example: Example) -> tuple[int, ...]:
        """A prompt has whatever BOS its template gives it."""
        return super()._context(example) if example.task == GENERAL else example.context

    def collate(self, examples: Sequence[Example]) -> Batch:
        batch = super().collate(examples)
        lengths = [0 if example.task == GENERAL else len(example.context) for example in examples]
        inputs = replace(batch.inputs, prompt_lengths=batch.inputs.input_ids.new_tensor(lengths))
        return replace(batch, inputs=inputs)

    def scoring_key(self, task: Task) -> object:
        rows = self._scored_rows.get(task.info.name)
        return super().scoring_key(task), rows and rows.fingerprint(), self.settings.max_new_tokens

    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        return {
            task.info.name: (self._score if task.info.index == GENERAL else self._answer)(
                predictor, task, advance
            )
            for task in tasks
        }

    def figures(self, task: str, scores: dict[str, Any]) -> dict[str, float]:
        if task not in self._scored_rows:
            return super().figures(task, scores)
        answers = ScoredAnswers.model_validate(scores)
        return {name: answers.samples(name).score for name in ("exact_match", "rouge_l")}

    def _answer(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> ScoredAnswers:
        settings, routed = self.settings, []
        found: dict[int, tuple[Tensor, str]] = {}

        def measure(item: tuple[list[int], Batch]) -> tuple[list[int], list[Tensor], list[list[int]], Any]:
            positions, batch = item
            with predictor.autocast():
                output, answers = greedy_answers(
                    predictor, self.model, batch, settings.max_new_tokens, settings.shortcuts
                )
                losses = output.cross_entropy(batch.targets).cpu().double()
            if not losses.isfinite().all():
                raise FloatingPointError(f"the loss on '{task.info.name}' is not finite")
            by_row = losses.split([len(example.tokens) for example in batch.examples])
            return positions, list(by_row), answers, None if output.routing is None else output.routing.cpu()

        for positions, losses, answers, routing in predictor.map(measure, self.batches(task.eval)):
            found |= zip(
                positions, zip(losses, map(self.model.template.text, answers), strict=True), strict=True
            )
            routed += [] if routing is None else [routing.double()]
            advance(len(positions))
        by_row, texts = zip(*(found[position] for position in sorted(found)), strict=True)
        references = list(map(answers_of, self._rows_of(task)))
        return ScoredAnswers(
            exact_match=[1 if exact_match(*pair) else 0 for pair in zip(texts, references, strict=True)],
            rouge_l=list(map(rouge_l, texts, references)),
            loss=[round(loss.sum().item(), 6) for loss in by_row],
            tokens=list(map(len, by_row)),
            routing=torch.cat(routed).mean(0).round(decimals=4).tolist() if routed else None,
            answers=list(texts),
        )

    def _rows_of(self, task: Task) -> Iterator[Row]:
        scored = {example.document for example in task.eval}
        return (row for number, row in enumerate(self._scored_rows[task.info.name]) if number in scored)

    def describe(self) -> dict[str, Any]:
        first_rows = {name: next(iter(rows)) for name, rows in self._scored_rows.items()}
        return {"headlines": {name: row.headline or "rouge_l" for name, row in first_rows.items()}}

    def files(self, stages: Sequence[Stage], scores: Sequence[dict[str, Any]]) -> dict[str, Iterable[str]]:
        def lines(task: Task) -> Iterator[str]:
            name = task.info.name
            answers = {
                stage.name: of[name]["answers"]
                for stage, of in zip(stages, scores, strict=True)
                if name in of
            }
            for number, row in enumerate(self._rows_of(task)):
                yield AnswerLine(
                    task=name,
                    row=number,
                    messages=[turn._asdict() for turn in turns_of(row)],
                    references=answers_of(row),
                    answers={stage: texts[number] for stage, texts in answers.items()},
                ).model_dump_json()

        return {ANSWERS_FILE: chain.from_iterable(map(lines, self.tasks))}
