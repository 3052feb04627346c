"""Checks that a family can be trusted as an eval. Each check gives its worst result."""

import json
import keyword
import os
import random
import re
import subprocess
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from trainsmith.tasks import Item, Level, Task, dev_examples, hidden_items, solver_trace
from trainsmith.tasks.copies import look_in, pin
from trainsmith.tasks.data import checks as data_checks
from trainsmith.tasks.data.splits import folded
from trainsmith.tasks.loading import blame, data_task, load_family, make_task
from trainsmith.utils.seeds import derive_seed, digest

ITEMS, _STUDIED_ITEMS, _REPEATED_ITEMS = 200, 1000, 20
MAX_GUESS = 0.15
_WORD_PLACES = range(-12, 12)


@dataclass(frozen=True)
class Check:
    """The result of one check at one level."""

    level: Level
    name: str
    passed: bool
    detail: str
    figures: dict[str, float] = field(default_factory=dict)


class _Sample:
    """One variant's hidden items, each with the solver's way through it."""

    def __init__(self, family: str, variant: int, level: Level) -> None:
        self.variant, self.task = variant, make_task(family, variant, level)
        if complaint := _malformed(self.task):
            raise UsageError(f"variant {variant}: {complaint}")
        self.items = hidden_items(self.task, variant, derive_seed(variant, "check"), ITEMS)
        for item in self.items:
            if not all(isinstance(text, str) and text for text in (item.question, item.answer)):
                raise UsageError(f"variant {variant}: a question and its answer must be text")
        self.traces = [solver_trace(self.task, item) for item in self.items]


def check_family(
    name: str,
    levels: Sequence[Level] = ("small", "full"),
    variants: int = 8,
    max_guess: float | None = None,
) -> list[Check]:
    """Check that a family is solvable, repeatable and hard to guess, and keeps its items hidden.

    `name` is an installed family's, or the path of a family's file. Guessing must score under
    `max_guess`: by default 0.15, or 0.95 on a data task.
    """
    load_family(family := pin(name))
    if levels and (task := data_task(family)):
        most = max_guess or data_checks.MAX_GUESS
        found = data_checks.solvable(task), data_checks.not_guessable(task, most)
        return [Check(levels[0], *each) for each in (*found, data_checks.apart(task))]
    checks = []
    for level in levels:
        try:
            samples = [_Sample(family, variant, level) for variant in range(variants)]
            checks += [
                _solvable(level, samples),
                _deterministic(level, name, variants),
                _not_guessable(level, samples, max_guess or MAX_GUESS),
                _apart(level, samples),
            ]
        except Exception as error:
            checks.append(Check(level, "runs", False, _explain(error)))
    return checks


def _malformed(task: Task) -> str | None:
    if not task.description.strip():
        return "the description is empty"
    if len({tool.name for tool in task.tools}) < len(task.tools):
        return "two tools have one name"
    for tool in task.tools:
        for name in tool.parameters:
            if not name.isidentifier() or keyword.iskeyword(name):
                return f"{tool.name}: a job's function could not have a parameter {name!r}"
    return None


def _solvable(level: Level, samples: Sequence[_Sample]) -> Check:
    def faults() -> Iterator[str]:
        for sample in samples:
            task = sample.task
            for item, (steps, reply, attempt) in zip(sample.items, sample.traces, strict=True):
                where = f"variant {sample.variant}, {item.question[:100]!r}"
                if not all(isinstance(text, str) for text in (reply, *(s[2] for s in steps))):
                    yield f"{where}: the solver and the tools must return text"
                elif task.score(attempt, reply) != 1:
                    yield f"{where}: the solver says {reply[:60]!r}, not {item.answer[:60]!r}"
                elif not bool(task.tools) <= len(steps) <= task.max_calls:
                    yield f"{where}: the solver makes {len(steps)} calls, not 1 to {task.max_calls}"

    if fault := next(faults(), None):
        return Check(level, "solvable", False, fault)
    calls = [len(steps) for sample in samples for steps, _, _ in sample.traces]
    score = fmean(s.task.score(attempt, reply) for s in samples for _, reply, attempt in s.traces)
    detail = f"the solver scores {score:.3f}, with {min(calls)} to {max(calls)} tool calls"
    figures = {"solver": score, "fewest_calls": min(calls), "most_calls": max(calls)}
    return Check(level, "solvable", True, detail, figures)


def _deterministic(level: Level, name: str, variants: int) -> Check:
    """Another process too, since workers differ in the order of their sets."""
    here = fingerprints(name, level, variants)
    if any(first != second for _, first, second in here):
        cause = "a second attempt at an item goes differently; tools may change `item.state` alone"
        return Check(level, "deterministic", False, cause)
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    other = subprocess.run(
        [sys.executable, "-P", "-m", __name__, json.dumps([name, level, variants])],
        env=os.environ | {"PYTHONHASHSEED": seed},
        capture_output=True,
        text=True,
    )
    if other.returncode:
        raise UsageError(f"it does not load in another process: {other.stderr.strip()[-300:]}")
    if json.loads(other.stdout.splitlines()[-1]) != here:
        cause = "one seed gives other items in another process; draw from `rng`, and sort any set"
        return Check(level, "deterministic", False, cause)
    return Check(level, "deterministic", True, "the same items and results in another process")


def fingerprints(name: str, level: Level, variants: int) -> list[list[str]]:
    """For each variant, digests of its spec and items, and of two attempts at those."""
    found = []
    for variant in range(variants):
        task = make_task(name, variant, level)
        items = dev_examples(task, variant) + hidden_items(task, variant, 0, _REPEATED_ITEMS)
        spec = task.description, [tool.schema() for tool in task.tools], task.max_calls
        attempts = (repr([solver_trace(task, item)[:2] for item in items]) for _ in range(2))
        found.append([digest(spec, _pairs(items)), *map(digest, attempts)])
    return found


def _not_guessable(level: Level, samples: Sequence[_Sample], most: float) -> Check:
    worst: dict[str, float] = {}
    for sample in samples:
        seed = derive_seed(sample.variant, "studied")
        others = hidden_items(sample.task, sample.variant, seed, _STUDIED_ITEMS, "practice")
        solved = [attempt for _, _, attempt in sample.traces]
        for way, score in guess_scores(sample.task, solved, others).items():
            worst[way] = max(score, worst.get(way, 0))
    passed = max(worst.values()) < most
    scores = ", ".join(f"{way.replace('_', '-')} {score:.3f}" for way, score in worst.items())
    detail = f"at worst {scores}" + ("" if passed else f"; each must be under {most:g}")
    return Check(level, "not guessable", passed, detail, worst)


def _apart(level: Level, samples: Sequence[_Sample]) -> Check:
    name = "hidden items apart"
    for sample in samples:
        task = sample.task
        shown = {folded(item.question) for item in dev_examples(task, sample.variant)}
        spec = folded(" ".join([task.description, *(tool.description for tool in task.tools)]))
        for item in sample.items:
            # A short question can be part of any text by chance.
            if (asked := folded(item.question)) in shown or (len(asked) > 20 and asked in spec):
                detail = f"variant {sample.variant} shows the agent {item.question[:100]!r}"
                return Check(level, name, False, detail)
    distinct, size = min((len(set(_pairs(s.items))), len(s.items)) for s in samples)
    detail = f"none is in the agent's task spec, and at least {distinct} of {size} differ"
    if 2 * distinct < size:
        return Check(level, name, False, f"only {distinct} of {size} differ from each other")
    if size < ITEMS:
        detail += f". With so few, a score's standard error is up to {0.5 / size**0.5:.2f}"
    return Check(level, name, True, detail, {"distinct": distinct, "items": size})


def _pairs(items: Sequence[Item]) -> list[tuple[str, str]]:
    return [(item.question, item.answer) for item in items]


def _explain(error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return blame(error) or f"{place.filename}:{place.lineno}: {type(error).__name__}: {error}"


if __name__ == "__main__":
    look_in(Home.from_environment().store)
    print(json.dumps(fingerprints(*json.loads(sys.argv[1]))))


def guess_scores(task: Task, solved: Sequence[Item], others: Sequence[Item]) -> dict[str, float]:
    """What each way of guessing scores on a task.

    `solved` are attempts as the solver left them, so a guess need only get the reply right. Each
    guesser has studied `others`, as a model could have in training.
    """

    def scored(reply: Callable[[Item], str]) -> float:
        return fmean(task.score(item, reply(item)) for item in solved)

    commonest = Counter(item.answer for item in others).most_common(1)[0][0]
    rng = random.Random(0)
    place = max(_WORD_PLACES, key=lambda at: sum(_word(i, at) == i.answer for i in others))
    blind = [lambda item: item.question, lambda item: _word(item, place)]
    if task.tools:
        remembered = {item.question: item.answer for item in others}
        blind += [lambda item: remembered.get(item.question, ""), lambda item: _unaided(task, item)]
    return {
        "constant": scored(lambda _: commonest),
        "random": scored(lambda _: rng.choice(others).answer),
        "no_tool": max(map(scored, blind)),
    }


def _word(item: Item, place: int) -> str:
    words: list[str] = re.findall(r"-?\w+", item.question)
    return words[place] if -len(words) <= place < len(words) else ""


def _unaided(task: Task, item: Item) -> str:
    """The solver, with tools that tell it nothing. It ought to break."""
    calls = iter(range(10 * task.max_calls))

    def call(name: str, arguments: object) -> str:
        next(calls)
        return ""

    with suppress(Exception):
        return task.solve(item.attempt(), call)
    return ""
