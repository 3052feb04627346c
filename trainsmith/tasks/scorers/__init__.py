"""The rules by which a reply is right or wrong, and the choice of one from a task's answers.

To add a scorer, change three places, all in this file:

1. Add its name to `Match`. A family's `match` key and `--match` then accept it.
2. Describe it in `_RULES`, for the agent and the user.
3. Give it a branch in `Scorer.score`.

It is then used wherever it is named. Add it to the table in docs/tasks.md, and give it cases in
tests/tasks/. To have it chosen unasked, extend `choose_scorer`. Reading a file rewrites answers of
some known shapes; to get them unchanged, list it in `AS_WRITTEN` in `tasks/data/reading/shapes.py`.
The modules beside this one read a reply's `prose`, `words`, `numbers` and `structured` values.

A score is also a reward, so a reply that lists guesses, denies or hedges earns nothing. Stored jobs
import `Scorer` from here by name, and so does the sandbox's parent, which must load no store,
family or torch.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trainsmith.models.tool_calls import parse_reply, split_thinking
from trainsmith.tasks.scorers.numbers import final_number, is_padded, number_in
from trainsmith.tasks.scorers.prose import keys, looks_like_call, marked_answers, plain, stands
from trainsmith.tasks.scorers.structured import (
    call_patterns,
    calls_in,
    gives_json,
    is_structure,
    makes_calls,
)
from trainsmith.tasks.scorers.words import (
    ending_at,
    ends_with,
    is_other_label,
    label_key,
    names_label,
    says,
)

Match = Literal["label", "number", "json", "call", "text", "exact", "ending"]
# Part of the key of cached scores. Raise it when any verdict changes.
VERSION = 2

_MOST_LABELS = 200
# A scale from 0 to 10. More numbers than this are quantities.
_MOST_NUMBER_LABELS = 11
_LONGEST_LABEL = 100
_SENTENCE = re.compile(r"[.!?\u3002]\Z|(?:\S++\s++){4}\S")

_NO_GUESSES = "A reply that lists guesses, denies or hedges scores 0."
_RULES: dict[Match, str] = {
    "label": "A reply is right if it names the right label and no other; case, and spaces for "
    f"underscores, do not count. {_NO_GUESSES}",
    "number": "A reply is right if its final number has the answer's value: the number after "
    f'"####" or "the answer is", or in \\boxed{{}}, or else the last one. {_NO_GUESSES}',
    "json": "A reply is right if it holds one JSON value and that equals the answer. Key order, "
    "spacing and a code fence do not count.",
    "call": "A reply is right if it makes the expected tool calls, in any order, with the right "
    "names and arguments and no others. Where the answer is plain text, it must make no call.",
    "text": 'A reply is right if it is the answer, or leads up to it as in "It is ..."; case, '
    f"spacing, quotes and sentence marks do not count. {_NO_GUESSES}",
    "exact": "A reply is right if it is the answer and nothing else. Case, spacing, quotes, "
    "sentence marks and the way a number is written do not count.",
    "ending": "A reply is right if it ends with the whole answer; case, spacing, quotes and "
    f"sentence marks do not count. {_NO_GUESSES}",
}


@dataclass(frozen=True)
class Scorer:
    """One rule for a whole task. `labels` are its possible answers, where they are few."""

    match: Match
    labels: tuple[str, ...] = ()

    @property
    def rule(self) -> str:
        """The rule in words, for the agent and the user."""
        return _RULES[self.match]

    def score(self, answers: Sequence[str], reply: str) -> float:
        """1 if the reply gives any of the accepted answers, else 0."""
        if self.match == "call":
            return float(any(_calls_rightly(answer, reply) for answer in answers))
        said = split_thinking(reply)[1].strip()
        if self.match == "json":
            return float(any(gives_json(answer, said, True, True) for answer in answers))
        if self.match == "number":
            value = None if looks_like_call(said) else final_number(plain(said))
            return float(value is not None and any(number_in(plain(a)) == value for a in answers))
        return float(
            any(answer.strip() == reply.strip() or self._gives(answer, said) for answer in answers)
        )

    def _gives(self, answer: str, reply: str) -> bool:
        if is_structure(answer):
            return gives_json(answer, reply, self.match != "exact", self.match == "text")
        if looks_like_call(reply):
            return False
        answer, reply = plain(answer), plain(reply)
        if not answer or not reply:
            return answer == reply
        if self.labels and is_other_label(answer, reply, self.labels):
            return False
        if self.match == "exact":
            return keys(answer) == keys(reply)
        if self.match == "ending":
            return _ends_with(answer, reply)
        value = None if is_padded(answer) else number_in(answer)
        if self.match == "text":
            return says(answer, reply) if value is None else final_number(reply) == value
        if value is not None and all(number_in(label) is not None for label in self.labels):
            return final_number(reply) == value
        return names_label(answer, reply, self.labels)


def _ends_with(answer: str, reply: str) -> bool:
    if keys(answer) == keys(reply):
        return True
    marks = marked_answers(reply)
    last = bool(marks) and not marks[-1].after.strip("$.*\\)] \n")
    if last and all(keys(said) == keys(answer) and stands(lead, "") for lead, said, _ in marks):
        return True
    if (value := number_in(answer)) is None:
        return len(marks) < 2 and ends_with(answer, reply)
    return ending_at(answer, reply) is not None and final_number(reply) == value


def _calls_rightly(answer: str, reply: str) -> bool:
    given = parse_reply(reply)
    calls = calls_in(answer)
    if wanted := calls or call_patterns(answer):
        well_formed = len(given.calls) == len(given.attempts)
        return well_formed and makes_calls(wanted, given.calls, patterns=not calls)
    if given.attempts or looks_like_call(given.content):
        return False
    # A sentence can be worded in many ways, so there it is enough to reply without a call.
    if _SENTENCE.search(answer.strip()[-_LONGEST_LABEL:]):
        return bool(given.content)
    return bool(Scorer("text").score([answer], given.content))


def choose_scorer(answers: Sequence[Sequence[str]], match: Match | None = None) -> Scorer:
    """The scorer that suits a task. `answers` has each row's accepted answers, the usual first."""
    if match in {"number", "json", "call", "text"}:
        return Scorer(match)
    counts = Counter(row[0].strip() for row in answers if row)
    if match == "label":
        return Scorer(match, _labels(counts))
    labels = _labels(counts) if _are_labels(counts) else ()
    if match is not None:
        return Scorer(match, labels)
    every = {answer.strip() for row in answers for answer in row}
    if any(map(calls_in, every)):
        return Scorer("call")
    if every and all(map(is_structure, every)):
        return Scorer("json")
    if labels:
        return Scorer("label", labels)
    if every and all(number_in(plain(a)) is not None and not is_padded(a) for a in every):
        return Scorer("number")
    return Scorer("text")


def _are_labels(counts: Counter[str]) -> bool:
    if not 0 < len(counts) <= 4 * _MOST_LABELS or max(map(len, counts)) > _LONGEST_LABEL:
        return False
    labels, rows = _labels(counts), counts.total()
    numbers = all(number_in(label) is not None for label in labels)
    most = _MOST_NUMBER_LABELS if numbers else _MOST_LABELS
    # The share of rows whose answer is seen once is the chance that the next answer is new.
    once = sum(count == 1 for count in counts.values())
    return len(labels) <= min(most, rows / 2) and once <= rows / 5


def _labels(counts: Counter[str]) -> tuple[str, ...]:
    """Of spellings such as "Spam" and "spam", or 1 and 1.0, only the commonest."""
    kept: dict[object, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        key = label_key(plain(label))
        # In a symbol, such as m and M or Co and CO, the case is the meaning.
        symbol = label.isalpha() and len(label) < 3 and key not in {("no",), ("ok",)}
        signs = re.sub(r"[\w\s-]|\.0*\Z", "", label)
        kept.setdefault(label if symbol else (key, signs), label)
    return tuple(sorted(kept.values()))


_DEFAULT = Scorer("ending")


def default_score(answer: str, reply: str) -> float:
    """1 if the reply ends with the whole answer, in any case, and does not list, deny or hedge."""
    return _DEFAULT.score((answer,), reply)
