"""Chained arithmetic: each tool call needs the result of the one before."""

import operator
import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typing_extensions import override

from families.variety import pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

WORDS = ("plus", "minus", "times")
OPERATIONS = (operator.add, operator.sub, operator.mul)
SYMBOLS = ("+", "-", "*")
TOOL_NAMES = (
    ("add", "subtract", "multiply"),
    ("plus", "minus", "times"),
    ("total", "difference", "product"),
    ("increase", "decrease", "scale"),
)
OPENINGS = ("Start with", "Take", "Work out", "Compute")


@dataclass(frozen=True)
class CalcChain(Task):
    """Arithmetic modulo `modulus`. `depth` is the fewest and the most steps of an item."""

    tool_names: tuple[str, str, str]
    opening: str
    depth: tuple[int, int]
    modulus: int
    operands: range

    @property
    @override
    def description(self) -> str:
        low, high = self.depth
        return (
            f"Apply {low} to {high} arithmetic steps from left to right, modulo {self.modulus}, "
            "with one tool call a step. Reply with the number alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        return [
            ToolSpec(name, f"Return (a {symbol} b) % {self.modulus}.", {"a": int, "b": int})
            for name, symbol in zip(self.tool_names, SYMBOLS, strict=True)
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1]

    @override
    def item(self, rng: random.Random) -> Item:
        start = rng.randrange(1, self.modulus)
        operands = rng.sample(self.operands, rng.randint(*self.depth))
        steps = [(rng.randrange(len(WORDS)), operand) for operand in operands]
        value = start
        for kind, operand in steps:
            value = OPERATIONS[kind](value, operand) % self.modulus
        chain = "".join(f", {WORDS[kind]} {operand}" for kind, operand in steps)
        return Item(f"{self.opening} {start}{chain}.", str(value), {"start": start, "steps": steps})

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        operation = OPERATIONS[self.tool_names.index(name)]
        return str(operation(arguments["a"], arguments["b"]) % self.modulus)

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        value = item.world["start"]
        for kind, operand in item.world["steps"]:
            value = int(call(self.tool_names[kind], {"a": value, "b": operand}))
        return str(value)


def make_task(variant: int, level: Level) -> CalcChain:
    """Make one variant. The full level has longer chains of larger numbers."""
    names, opening = pair(variant, TOOL_NAMES, OPENINGS)
    if level == "small":
        return CalcChain(names, opening, (3, 4), 100, range(2, 20))
    rng = random.Random(variant)
    modulus, depth = rng.choice((9973, 49999, 99991)), rng.choice(((3, 5), (3, 6), (4, 6)))
    return CalcChain(names, opening, depth, modulus, range(101, 1000))


family = Family("calc_chain", make_task, aim=0.742)
