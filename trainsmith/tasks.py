"""What a task family provides, and how installed families are found."""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from trainsmith.errors import UsageError
from trainsmith.seeds import derive_seed

ENTRY_POINT_GROUP = "trainsmith.families"
DEV_EXAMPLES = 2

Level = Literal["small", "full"]
CallTool = Callable[[str, dict[str, Any]], str]

_JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: Mapping[str, type]

    def signature(self) -> str:
        parameters = ", ".join(f"{name}: {kind.__name__}" for name, kind in self.parameters.items())
        return f"{self.name}({parameters})"

    def schema(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "parameters": {
                "type": "object",
                "properties": {
                    name: {"type": _JSON_TYPES[kind]} for name, kind in self.parameters.items()
                },
                "required": list(self.parameters),
            },
        }

    def complaint(self, arguments: Mapping[str, Any]) -> str | None:
        """What is wrong with a call's arguments, if anything."""
        for name in arguments:
            if name not in self.parameters:
                return f"unexpected argument {name[:40]!r}; use {self.signature()}"
        for name, kind in self.parameters.items():
            if name not in arguments:
                return f"missing argument {name!r}; use {self.signature()}"
            if type(arguments[name]) not in ((int, float) if kind is float else (kind,)):
                return f"argument {name!r} must be {kind.__name__}; use {self.signature()}"
        return None


@dataclass(frozen=True)
class Item:
    """One question. `world` is what its tools and its solver know and the model does not."""

    question: str
    answer: str
    world: Mapping[str, Any] = field(default_factory=dict)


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

    def score(self, item: Item, reply: str) -> float:
        """1 if the reply's last word is the answer, so that listing guesses earns nothing."""
        words = re.findall(r"-?\w+", reply)
        return float(bool(words) and words[-1].casefold() == item.answer.casefold())

    def call(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        """Answer any call that a model makes, well-formed or not."""
        tool = next((tool for tool in self.tools if tool.name == name), None)
        if tool is None:
            return f"Error: no tool named {name[:40]!r}"
        if complaint := tool.complaint(arguments):
            return f"Error: {complaint}"
        try:
            return self.run_tool(item, name, arguments)
        except ValueError as error:
            return f"Error: {error}"


@dataclass(frozen=True)
class Family:
    """Makes a task from a variant number and a level."""

    name: str
    task: Callable[[int, Level], Task]


@cache
def load_family(name: str) -> Family:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = ", ".join(sorted(installed.names))
        raise UsageError(f"no task family named {name!r}; installed: {known}")
    family = installed[name].load()
    if not isinstance(family, Family):
        raise UsageError(f"the entry point for {name!r} is not a trainsmith.Family")
    return family


def dev_examples(task: Task, variant: int) -> list[Item]:
    rng = random.Random(derive_seed(variant, "dev"))
    return [task.item(rng) for _ in range(DEV_EXAMPLES)]


def hidden_items(task: Task, variant: int, seed: int, count: int) -> list[Item]:
    """Items for the eval. None asks a question that the agent was shown."""
    shown = {item.question for item in dev_examples(task, variant)}
    rng = random.Random(seed)
    items: list[Item] = []
    for _ in range(count * 100):
        item = task.item(rng)
        if item.question not in shown:
            items.append(item)
        if len(items) == count:
            return items
    raise UsageError(f"the task cannot make {count} items that differ from its dev examples")
