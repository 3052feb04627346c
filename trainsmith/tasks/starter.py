"""A task family for trainsmith: look up stock levels with a tool. Change it into your own."""

import random
from dataclasses import dataclass
from typing import Any

from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

GOODS = (
    *("apples", "bricks", "candles", "drums", "forks", "gloves", "hats", "kites", "lamps"),
    *("maps", "nails", "oars", "pens", "ropes", "socks", "tents", "vases", "wheels"),
)
TOOL_NAMES = ("stock", "count", "inventory", "quantity")


@dataclass(frozen=True)
class Stock(Task):
    """One variant of the task."""

    tool_name: str
    goods_asked: int

    @property
    def description(self) -> str:
        """The task in words for the agent. The small model sees only a question and the tools."""
        return "Look up how many of some goods are in stock. End the reply with their total."

    @property
    def tools(self) -> list[ToolSpec]:
        """The tools that the small model may call."""
        return [ToolSpec(self.tool_name, "Return how many are in stock.", {"goods": str})]

    @property
    def max_calls(self) -> int:
        """The most tool calls that an item needs."""
        return self.goods_asked

    def item(self, rng: random.Random) -> Item:
        """Draw one question and its answer.

        Draw from `rng` alone. The answer must depend on `world`, which only tools can read.
        """
        stock = {goods: rng.randrange(10, 100) for goods in GOODS}
        asked = rng.sample(list(stock), self.goods_asked)
        question = f"How many {' and '.join(asked)} are in stock?"
        answer = sum(stock[goods] for goods in asked)
        return Item(question, str(answer), world={"stock": stock, "asked": asked})

    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        """Answer a call whose arguments fit the tool's spec. A ValueError goes to the model."""
        if arguments["goods"] not in item.world["stock"]:
            raise ValueError("no such goods")
        return str(item.world["stock"][arguments["goods"]])

    def solve(self, item: Item, call: CallTool) -> str:
        """Reach the answer as a model would have to, through `call`."""
        counts = [call(self.tool_name, {"goods": goods}) for goods in item.world["asked"]]
        return str(sum(map(int, counts)))


def make_task(variant: int, level: Level) -> Stock:
    """Make one task.

    Variants count from 0, with no end. Vary wording, tool names and limits among them.
    """
    return Stock(TOOL_NAMES[variant % len(TOOL_NAMES)], 1 if level == "small" else 3)


family = Family("starter", make_task)
