"""Generation: the loss on a conversation's answers, scored on greedy answers and on any general text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, cast

import torch
from more_itertools import map_reduce
from pydantic import Field
from torch import Tensor

from clbench.config.errors import UserError
from clbench.config.kinds import GENERATION
from clbench.data.examples import GENERAL, NO_EXAMPLES, Example, Examples, TaskInfo, spooled
from clbench.data.rows import Row
from clbench.data.selection import Rows, Selection
from clbench.data.turns import REASONING, TOOL_CALLS, Turn, answers_of, tools_and_messages, turns_of
from clbench.kinds.base import Predictor, Task
from clbench.kinds.decoding import greedy_answers
from clbench.kinds.generation.prompts import ExampleMaker, new_tokens
from clbench.kinds.generation.toy import GenerationToy
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.models.chat import ChatModel, EncoderDecoder, chat_model, open_chat_model
from clbench.models.model import Batch
from clbench.models.pretrained import Pretrained
from clbench.results.answers import ANSWERS_FILE, AnswerLine
from clbench.results.generation import AnswerScores, GenerationResult
from clbench.results.schema import Draft, HeadlineView, Result
from clbench.results.scorers import Headline, default_headline, score_answer
from clbench.results.stages import Stage

_EXPORTED_REFERENCE_TOKENS = 512
"""With `max_new_tokens=auto`, an export has no reference to go by, and gets room for one this long."""


class ScoredAnswers(AnswerScores):
    """As a checkpoint holds them. The result leaves the texts out."""

    answers: list[str]
    calls: dict[str, str] = Field(default_factory=dict)
    """By the number of each row whose right answer calls tools: those calls as this model writes them."""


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
        most = new_tokens(model, self.settings, min(_EXPORTED_REFERENCE_TOKENS, model.max_positions // 2))
        backbone.generation_config.max_new_tokens = most
        return model

    @property
    def scores_general_text(self) -> bool:
        return not isinstance(self.model, EncoderDecoder)

    def read(self, tasks: Sequence[Selection], general: Sequence[Selection], notes: list[str]) -> None:
        self._read_general(general, metadata_length=0)
        self._scored_rows = {task.name: task.eval for task in tasks}
        self.tasks = [self._task(index, task, notes) for index, task in enumerate(tasks)]

    def _task(self, index: int, selection: Selection, notes: list[str]) -> Task:
        maker = ExampleMaker(self.model, self.settings, index, selection.name)

        def examples(make: Callable[[Row, int], Iterator[Example]], rows: Rows, cap: int | None) -> Examples:
            return spooled(islice(chain.from_iterable(make(row, n) for n, row in enumerate(rows)), cap))

        train = examples(maker.for_training, selection.train, self.settings.train_size)
        scored = examples(maker.for_scoring, selection.eval, None)
        said = "; ".join(f"{count} {what}" for what, count in maker.counts.most_common(8))
        if not scored or (len(selection.train) and not train):
            purpose = "train on" if scored else "score"
            raise UserError(f"Task '{selection.name}' has nothing left to {purpose}: {said}.")
        if said:
            notes.append(f"Task '{selection.name}': {said}.")
        return Task(TaskInfo(index, selection.name), train, scored, selection.questions)

    def general_text(self) -> Examples:
        return NO_EXAMPLES

    def _context(self, example: Example) -> tuple[int, ...]:
        """A prompt has whatever BOS its template gives it."""
        return super()._context(example) if example.task == GENERAL else example.context

    def collate(self, examples: Sequence[Example]) -> Batch:
        batch = super().collate(examples)
        lengths = [len(row.context) if row.is_chat or row.task != GENERAL else 0 for row in examples]
        inputs = replace(batch.inputs, prompt_lengths=batch.inputs.input_ids.new_tensor(lengths))
        return replace(batch, inputs=inputs)

    def scoring_key(self, task: Task) -> object:
        rows = self._scored_rows.get(task.info.name)
        scoring = self.settings.max_new_tokens, self.settings.scorer, self.model.stop_tokens
        return super().scoring_key(task), rows and rows.fingerprint(), scoring

    def _score_rows(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> Any:
        return (self.score_windows if task.info.index == GENERAL else self._answer)(predictor, task, advance)

    def figures(self, task: str, scores: dict[str, Any]) -> dict[str, float]:
        if task not in self._scored_rows:
            return super().figures(task, scores)
        answers = ScoredAnswers.model_validate(scores)
        return {name: answers.samples(name).score for name in ("exact_match", "rouge_l")}

    def _answer(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> ScoredAnswers:
        settings, routed = self.settings, []
        found: dict[int, tuple[Tensor, str]] = {}

        def measure(item: tuple[list[int], Batch]) -> tuple[list[int], list[Tensor], list[str], Any]:
            positions, batch = item
            with predictor.autocast():
                most = self.new_tokens(batch.examples[0])
                output, answers = greedy_answers(predictor, self.model, batch, most, settings.shortcuts)
                losses = output.cross_entropy(batch.targets).cpu().double()
            if not losses.isfinite().all():
                raise FloatingPointError(f"the loss on '{task.info.name}' is not finite")
            by_row = losses.split([len(example.tokens) for example in batch.examples])
            texts = list(map(self.model.text, (example.context for example in batch.examples), answers))
            return positions, list(by_row), texts, None if output.routing is None else output.routing.cpu()

        for positions, losses, answers, routing in predictor.map(measure, self._batches_by_room(task.eval)):
            found |= zip(positions, zip(losses, answers, strict=True), strict=True)
            if routing is not None:
                routed.append(routing.double())
            advance(len(positions))
        by_row, texts = zip(*(found[position] for position in sorted(found)), strict=True)
        calls, scores = {}, []
        for number, (text, row) in enumerate(zip(texts, self._rows_of(task), strict=True)):
            *before, answer = turns_of(row)
            references, right_calls = answers_of(row), answer.fields.get(TOOL_CALLS, [])
            if right_calls:
                calls[str(number)] = self._written_calls(before, answer)
                references = [calls[str(number)]]
            scores.append(score_answer(settings.scorer, text, references, right_calls))
        return ScoredAnswers(
            exact_match=[match for match, _ in scores],
            rouge_l=[rouge for _, rouge in scores],
            loss=[round(loss.sum().item(), 6) for loss in by_row],
            tokens=list(map(len, by_row)),
            routing=torch.cat(routed).mean(0).round(decimals=4).tolist() if routed else None,
            answers=list(texts),
            calls=calls,
        )

    def new_tokens(self, example: Example) -> int:
        """The most tokens that the model may write in answer to a scored example."""
        return new_tokens(self.model, self.settings, len(example.tokens))

    def _batches_by_room(self, examples: Examples) -> Iterator[tuple[list[int], Batch]]:
        """Batches whose rows have the same limit on new tokens, so that no answer depends on its batch."""
        for group in map_reduce(range(len(examples)), lambda row: self.new_tokens(examples[row])).values():
            for positions, batch in self.batches(examples.select(group)):
                yield [group[position] for position in positions], batch

    def _written_calls(self, before: list[Turn], answer: Turn) -> str:
        """The tool calls of `answer`, as the chat template writes them after the turns `before` it."""
        prompt, calls = self.model.template.prompt(before), answer.without(REASONING)._replace(content="")
        return self.model.text(prompt, self.model.template.answer(before, prompt, calls))

    def _rows_of(self, task: Task) -> Iterator[Row]:
        scored = {example.document for example in task.eval}
        return (row for number, row in enumerate(self._scored_rows[task.info.name]) if number in scored)

    def result(self, draft: Draft, headline_view: HeadlineView) -> Result:
        return GenerationResult.from_scores(draft, self.headlines())

    def headlines(self) -> dict[str, Headline]:
        return {name: self._headline(rows) for name, rows in self._scored_rows.items()}

    def _headline(self, rows: Rows) -> Headline:
        if named := next(iter(rows)).headline:
            return cast(Headline, named)
        answers = [turns_of(row)[-1] for row in rows]
        texts = [answer.content for answer in answers if TOOL_CALLS not in answer.fields]
        return default_headline(self.settings.scorer, texts, calls=len(answers) - len(texts))

    def files(self, stages: Sequence[Stage], scores: Sequence[dict[str, Any]]) -> dict[str, Iterable[str]]:
        def lines(task: Task) -> Iterator[str]:
            name = task.info.name
            scored = {stage.name: of[name] for stage, of in zip(stages, scores, strict=True) if name in of}
            for number, row in enumerate(self._rows_of(task)):
                *before, answer = turns_of(row)
                tools, messages = tools_and_messages(before)
                # The checkpoints of a measurement may have different templates, and so different references.
                calls = {of["calls"][str(number)] for of in scored.values() if TOOL_CALLS in answer.fields}
                yield AnswerLine(
                    task=name,
                    row=number,
                    messages=messages,
                    tools=tools,
                    references=sorted(calls) or answers_of(row),
                    tool_calls=answer.fields.get(TOOL_CALLS, []),
                    answers={stage: of["answers"][number] for stage, of in scored.items()},
                ).model_dump_json()

        return {ANSWERS_FILE: chain.from_iterable(map(lines, self.tasks))}
