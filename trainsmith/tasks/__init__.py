"""What a task is: a `Family` makes `Task`s, and a task makes `Item`s and scores replies to them.

- `tools`: the tools that a task offers a model.
- `loading`: finds a family by its name or file. `copies` keeps a user's file with its run.
- `data`: makes a task of a user's questions and answers.
- `scorers`: decide whether a reply is right. Add a scorer there.
- `scaffold`: writes a first family from `starter`. `checker` tests a family.

The sandbox's parent imports this module, so it must load no store, family or torch.
"""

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
# What items are drawn for: examples that the agent sees, the hidden score behind the reward, a
# fresh score once `teach` has chosen its model, and practice: a fixed job's rows, and dev items.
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
        """Every right answer, the usual one first."""
        return (str(self.answer), *self.accepted)

    @property
    def right_reply(self) -> str:
        """The reply that supervised training teaches."""
        return self.answer if self.reply is None else self.reply

    def attempt(self) -> "Item":
        """A copy with a `state` of its own, for tools to change."""
        return replace(self, state=copy.deepcopy(self.state))


class Task(ABC):
    """One thing to teach. The agent sees its description, tools and dev examples, nothing else."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What the task is, in words for the agent."""

    @property
    @abstractmethod
    def tools(self) -> list[ToolSpec]:
        """The tools that a model may call."""

    @property
    @abstractmethod
    def max_calls(self) -> int:
        """The most tool calls that an item needs."""

    @abstractmethod
    def item(self, rng: random.Random) -> Item:
        """Draw one item, using `rng` alone for anything random."""

    @abstractmethod
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        """Answer a call whose arguments fit its `ToolSpec`. A ValueError goes to the model."""

    @abstractmethod
    def solve(self, item: Item, call: CallTool) -> str:
        """The reference solver: reach the answer through `call`."""

    def items(self, purpose: Purpose, rng: random.Random) -> Iterator[Item]:
        """The items for one purpose, by default without end.

        A task with a fixed set of items gives each purpose its own part, and each item once.
        """
        while True:
            yield self.item(rng)

    def score(self, item: Item, reply: str) -> float:
        """Score a model's last reply.

        1 if the reply ends with the answer. Listing guesses earns nothing.
        """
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
    """The few items that the agent is shown."""
    rng = random.Random(derive_seed(variant, "dev"))
    return list(islice(task.items("example", rng), DEV_EXAMPLES))


def hidden_items(
    task: Task,
    variant: int,
    seed: int,
    count: int,
    purpose: Purpose = "hidden",
    apart_from: Iterable[Item] = (),
    never_asking: Iterable[str] = (),
) -> list[Item]:
    """Draw `count` items, or fewer if the task has no more.

    None asks a question that the agent was shown or that is in `never_asking`, and none repeats an
    item of `apart_from`.
    """
    shown = {*(item.question for item in dev_examples(task, variant)), *never_asking}
    taken = {(item.question, item.answer) for item in apart_from}
    items: list[Item] = []
    for drawn, item in enumerate(task.items(purpose, random.Random(seed))):
        if item.question not in shown and (item.question, item.answer) not in taken:
            items.append(item)
        if len(items) == count:
            break
        if drawn == count * 100:
            others = "its hidden items" if taken or never_asking else "its dev examples"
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
