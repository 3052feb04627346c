"""A data task: one whose questions and answers are the rows of a user's file."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from typing_extensions import override

from trainsmith.tasks import CallTool, Item, Level, Purpose, Task
from trainsmith.tasks.data.splits import Splits
from trainsmith.tasks.scorers import Scorer
from trainsmith.tasks.tools import ToolSpec


@dataclass(frozen=True, eq=False)
class DataTask(Task):
    """A task with one reply to each question. Jobs read its train split if it `shares_rows`."""

    about: str
    splits: Splits
    scorer: Scorer
    shares_rows: bool = True
    default_system: str = ""

    @property
    @override
    def description(self) -> str:
        return self.about

    @property
    @override
    def tools(self) -> list[ToolSpec]:
        """None. A row's own tools are never run: calling them is the answer."""
        return []

    @property
    @override
    def max_calls(self) -> int:
        return 0

    @cached_property
    def system(self) -> str | None:
        """The system prompt that every training row has, or else that of rows with no other."""
        prompts = {_system_prompt(item) for item in self.splits.train}
        return prompts.pop() if len(prompts) == 1 else self.default_system or None

    @override
    def item(self, rng: random.Random) -> Item:
        return rng.choice(self.splits.hidden)

    @override
    def items(self, purpose: Purpose, rng: random.Random) -> Iterator[Item]:
        splits = self.splits
        if purpose == "practice":
            return iter(rng.sample(splits.train, len(splits.train)))
        fresh = splits.test or splits.hidden
        return iter({"example": splits.train, "hidden": splits.hidden, "fresh": fresh}[purpose])

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        raise ValueError("this task has no tools")

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        return item.right_reply

    @override
    def score(self, item: Item, reply: str) -> float:
        return self.scorer.score(item.answers, reply)


@dataclass(frozen=True)
class SameTask:
    """Makes a data family's tasks, which are the same for every variant and level."""

    task: DataTask

    def __call__(self, variant: int, level: Level) -> DataTask:
        """The one task."""
        return self.task


def with_system(splits: Splits, system: str) -> Splits:
    """The splits with a system prompt in each row that has none of its own."""
    opening = ({"role": "system", "content": system},)

    def prompted(items: list[Item]) -> list[Item]:
        return [i if _system_prompt(i) else replace(i, context=opening + i.context) for i in items]

    parts = splits.train, splits.dev, splits.hidden, splits.test
    train, dev, hidden, test = map(prompted, parts)
    return Splits(train, dev, hidden, test, splits.dropped)


def _system_prompt(item: Item) -> str | None:
    first = item.messages[0]
    return first["content"] if first["role"] == "system" else None
