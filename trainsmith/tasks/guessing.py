"""What can be scored on a task without doing it."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean

from trainsmith.tasks import Item, Task

_WORD_PLACES = range(-12, 12)


def guess_scores(task: Task, solved: Sequence[Item], others: Sequence[Item]) -> dict[str, float]:
    """`solved` are attempts as the solver left them, so a guess need only get the reply right.

    Each guesser has studied `others`, as a model could have in training.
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
