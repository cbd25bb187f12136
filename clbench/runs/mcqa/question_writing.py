"""Has an instruct model write four-choice questions on passages, and keeps those that are well formed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

from clbench.data.question_files import LETTERS
from clbench.data.questions import Question
from clbench.models.instruct import BATCH_SIZE, CUT_OFF, InstructModel
from clbench.training.seeds import generator, reseed

_PASSAGE_CHARACTERS = 700
_SHORTEST_PASSAGE = 120
_QUESTION_TOKENS, _ANSWER_TOKENS = 48, 40
_LONGEST_ANSWER_WORDS = 24
_TRIES_FOR_FALSE_ANSWERS = 7

# A solved example comes before each request, because small models follow a pattern better than a rule.
_PASSAGE = (
    "The harbour dredges its channel every spring, because winter floods leave silt that grounds the ferries."
)
_QUESTION = "Why does the harbour dredge its channel every spring?"
_ASK = (
    "Passage: {passage}\n\nWrite one quiz question that this passage answers, for someone who cannot see it."
)
_ANSWER = "Passage: {passage}\n\n{question}\nReply from the passage, in a few words."
_GUESS = (
    "{question}\nThe real answer is: {answer}\n"
    "Make up a different answer that is believable but wrong, in a few words."
)
_TRUE, _FALSE = "To clear the silt left by winter floods", "To make room for larger cargo ships"


class _Draft(NamedTuple):
    passage: str
    question: str
    answers: list[str]  # The true one first.


class QuestionWriter:
    def __init__(self, writer: InstructModel, seed: int) -> None:
        self.dropped: Counter[str] = Counter()
        self._writer = writer
        self._seed = seed
        self._asked = {_words(_QUESTION)}

    def write(self, documents: Iterable[str]) -> Iterator[Question]:
        """At most one question for each document."""
        reseed(self._seed, "false answers")
        rng = generator(self._seed, "positions")
        # Each run of four questions has its true answers in four different positions.
        positions = (position for _ in count() for position in rng.permutation(len(LETTERS)).tolist())
        passages = filter(None, map(self._passage, documents))
        while batch := list(islice(passages, BATCH_SIZE)):
            for draft in self._with_false_answers(self._with_answers(self._questions(batch))):
                (true, *choices), position = draft.answers, next(positions)
                choices.insert(position, true)
                yield Question(draft.question, tuple(choices), choices[position], draft.passage)

    def _passage(self, document: str) -> str:
        """The document's opening, to the end of a sentence where there is one."""
        text = " ".join(document[:_PASSAGE_CHARACTERS].split())
        if len(text) < _SHORTEST_PASSAGE:
            self.dropped["document too short"] += 1
            return ""
        sentences = re.match(rf".{{{_SHORTEST_PASSAGE},}}[.!?](?= |$)", text)
        return sentences[0] if sentences else text

    def _questions(self, passages: list[str]) -> list[_Draft]:
        chats = [[_ASK.format(passage=_PASSAGE), _QUESTION, _ASK.format(passage=text)] for text in passages]
        drafts = []
        for passage, reply in zip(passages, self._writer.reply(chats, _QUESTION_TOKENS), strict=True):
            question = "".join(_first_line(reply).partition("?")[:2])
            if not question.endswith("?") or len(question.split()) <= 3:
                self.dropped["no question"] += 1
            elif re.search(r"\b(passage|th(is|e) text)\b", question.lower()):
                self.dropped["needs the passage"] += 1  # The question is asked without it.
            elif _words(question) in self._asked:
                self.dropped["repeated question"] += 1
            else:
                self._asked.add(_words(question))
                drafts.append(_Draft(passage, question, []))
        return drafts

    def _with_answers(self, drafts: list[_Draft]) -> list[_Draft]:
        example = [_ANSWER.format(passage=_PASSAGE, question=_QUESTION), _TRUE]
        chats = [[*example, _ANSWER.format(passage=d.passage, question=d.question)] for d in drafts]
        for draft, reply in zip(drafts, self._writer.reply(chats, _ANSWER_TOKENS), strict=True):
            _add_answer(reply, draft)
        return self._having_answers(drafts, 1, "no short answer")

    def _with_false_answers(self, drafts: list[_Draft]) -> list[_Draft]:
        """Written without the passage, from which a model would copy further true statements."""
        example = [_GUESS.format(question=_QUESTION, answer=_TRUE), _FALSE]
        for _ in range(_TRIES_FOR_FALSE_ANSWERS):
            short = [draft for draft in drafts if len(draft.answers) < len(LETTERS)]
            chats = [[*example, _GUESS.format(question=d.question, answer=d.answers[0])] for d in short]
            for draft, reply in zip(short, self._writer.reply(chats, _ANSWER_TOKENS, 1.0), strict=True):
                _add_answer(reply, draft)
        return self._having_answers(drafts, len(LETTERS), "too few distinct false answers")

    def _having_answers(self, drafts: list[_Draft], needed: int, reason: str) -> list[_Draft]:
        self.dropped.update(reason for draft in drafts if len(draft.answers) < needed)
        return [draft for draft in drafts if len(draft.answers) >= needed]


def _add_answer(reply: str, draft: _Draft) -> None:
    """Adds the reply's first sentence to the answers, if it is short and says something new."""
    # All in one style, so that a capital or a full stop does not give the true one away.
    answer = re.split(r"(?<=\w{3})[.!](?:\s+(?=[A-Z])|$)", _first_line(reply))[0].rstrip(".")
    # Answers are told apart by what they add to the question, since many begin by restating it.
    own, *others = (_words(text) - _words(draft.question) for text in (answer, *draft.answers))
    if (
        own
        and len(answer.split()) <= _LONGEST_ANSWER_WORDS
        and not answer.endswith(("?", ":", ",", CUT_OFF))
        and not own & {"answer", "believable"}  # The model is repeating the prompt.
        and not answer.lower().startswith((_TRUE[:16].lower(), _FALSE[:16].lower()))
        and not any(own <= other or other <= own for other in others)
    ):
        draft.answers.append(answer[0].upper() + answer[1:])


def _first_line(reply: str) -> str:
    unlabelled = re.sub(r"^\W*(question|answer|q|a)\W*:|^\s*(\d|[A-D])[.)]\s", "", reply, flags=re.IGNORECASE)
    return unlabelled.strip().partition("\n")[0].strip('"* ')


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold())) - {"a", "an", "the"}
