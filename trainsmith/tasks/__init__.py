"""What a task family provides. The sandbox's parent imports this, so it loads no family."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from typing import Any, Literal

from trainsmith.errors import UsageError
from trainsmith.models.tool_calls import MAX_RESULT_LENGTH, RESULT_TOO_LONG
from trainsmith.tasks.scorers import default_score
from trainsmith.tasks.tools import ToolSpec
from trainsmith.utils.seeds import derive_seed

ENTRY_POINT_GROUP = "trainsmith.families"
DEV_EXAMPLES = 2
_RUNAWAY_CALLS = 100

Level = Literal["small", "full"]
# Shown to the agent; scored for the reward; scored once `teach` has chosen; the fixed job's rows.
Purpose = Literal["example", "hidden", "fresh", "practice"]
CallTool = Callable[[str, dict[str, Any]], str]
# A tool's name, its arguments and its result.
Step = tuple[str, dict[str, Any], str]


@dataclass(frozen=True)
class Item:
    """One question. `world` is what its tools and its solver know and the model does not.

    `state` is the part that tools may change. Each attempt at the item has a copy of its own.

    The rest come from a row of data. `context` is the chat messages before the question, `tools`
    the schemas of the row's own tools, `accepted` further right answers, and `reply` the text to
    train on where that is more than the answer.
    """

    question: str
    answer: str
    world: Mapping[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    context: tuple[dict[str, Any], ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    accepted: tuple[str, ...] = ()
    reply: str | None = None

    @property
    def messages(self) -> list[dict[str, Any]]:
        """What the model is asked."""
        return [*self.context, {"role": "user", "content": self.question}]

    @property
    def answers(self) -> tuple[str, ...]:
        return (str(self.answer), *self.accepted)

    @property
    def right_reply(self) -> str:
        return self.answer if self.reply is None else self.reply

    def attempt(self) -> "Item":
        return replace(self, state=copy.deepcopy(self.state))


class Task(ABC):
    """One thing to teach. The agent sees its description, tools and dev examples, nothing else."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def tools(self) -> list[ToolSpec]: ...

    @property
    @abstractmethod
    def max_calls(self) -> int:
        """The most tool calls that an item needs."""

    @abstractmethod
    def item(self, rng: random.Random) -> Item: ...

    @abstractmethod
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        """Answer a call whose arguments fit its `ToolSpec`. A ValueError goes to the model."""

    @abstractmethod
    def solve(self, item: Item, call: CallTool) -> str:
        """The reference solver: reach the answer through `call`."""

    def items(self, purpose: Purpose, rng: random.Random) -> Iterator[Item]:
        """Endless. A task with a fixed stock gives each purpose its own part, each item once."""
        while True:
            yield self.item(rng)

    def score(self, item: Item, reply: str) -> float:
        """1 if the reply ends with the answer. DataSpec guesses earns nothing."""
        return default_score(str(item.answer), reply)

    def call(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        """Answer any call that a model makes, well-formed or not."""
        tool = next((tool for tool in self.tools if tool.name == name), None)
        if tool is None:
            return f"Error: no tool named {name[:40]!r}"
        if complaint := tool.complaint(arguments):
            return f"Error: {complaint}"
        try:
            result = self.run_tool(item, name, arguments)
        except ValueError as error:
            return f"Error: {error}"
        return f"Error: {RESULT_TOO_LONG}" if len(str(result)) > MAX_RESULT_LENGTH else result


@dataclass(frozen=True)
class Family:
    """Makes a task from a variant number and a level.

    No run trains on a `held_out` one unasked. `aim` is the best untrained score that the full
    level is meant to have.
    """

    name: str
    task: Callable[[int, Level], Task]
    held_out: bool = False
    aim: float | None = None


def dev_examples(task: Task, variant: int) -> list[Item]:
    rng = random.Random(derive_seed(variant, "dev"))
    return list(islice(task.items("example", rng), DEV_EXAMPLES))


def hidden_items(
    task: Task,
    variant: int,
    seed: int,
    count: int,
    purpose: Purpose = "hidden",
    apart_from: Iterable[Item] = (),
) -> list[Item]:
    """None asks a question that the agent was shown. Fewer only if the task has no more."""
    shown = {item.question for item in dev_examples(task, variant)}
    taken = {(item.question, item.answer) for item in apart_from}
    items: list[Item] = []
    for drawn, item in enumerate(task.items(purpose, random.Random(seed))):
        if item.question not in shown and (item.question, item.answer) not in taken:
            items.append(item)
        if len(items) == count:
            break
        if drawn == count * 100:
            others = "its hidden items" if taken else "its dev examples"
            raise UsageError(f"the task cannot make {count} items that differ from {others}")
    if not items:
        raise UsageError(f"the task has no {purpose} items")
    return items


def solver_trace(task: Task, item: Item) -> tuple[list[Step], str, Item]:
    """The reference solver's calls and results, its reply, and the attempt as it left it."""
    attempt, steps = item.attempt(), list[Step]()

    def call(name: str, arguments: dict[str, Any]) -> str:
        if len(steps) > task.max_calls + _RUNAWAY_CALLS:
            raise UsageError(f"the solver goes on far past max_calls, which is {task.max_calls}")
        steps.append((name, dict(arguments), task.call(attempt, name, arguments)))
        return steps[-1][2]

    return steps, task.solve(attempt, call), attempt
