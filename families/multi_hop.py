"""Dependent look-ups in a world of people. Every item has a world of its own."""

import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typing_extensions import override

from families.variety import PEOPLE, pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

RELATIONS = ("boss", "friend", "mentor", "rival", "cousin", "doctor", "coach", "landlord")
TOOL_NAMES = ("lookup", "find", "relative", "who_is")
WORDINGS = (("Who is", "?"), ("Name", "."), ("Tell me", "."), ("Identify", "."))


@dataclass(frozen=True)
class MultiHop(Task):
    """Following relations from a person. `depth` is the fewest and the most hops of an item."""

    tool_name: str
    wording: tuple[str, str]
    depth: tuple[int, int]
    people: tuple[str, ...]
    relations: tuple[str, ...]

    @property
    @override
    def description(self) -> str:
        low, high = self.depth
        return (
            f"Follow {low} to {high} relations ({', '.join(self.relations)}) from a person, "
            "with one tool call a hop. Reply with the name alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        description = "Return the name of the person's relation."
        return [ToolSpec(self.tool_name, description, {"person": str, "relation": str})]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1]

    @override
    def item(self, rng: random.Random) -> Item:
        size = len(self.people)
        ties = {
            relation: dict(zip(self.people, rng.choices(self.people, k=size), strict=True))
            for relation in self.relations
        }
        start = person = rng.choice(self.people)
        hops = rng.sample(self.relations, rng.randint(*self.depth))
        for hop in hops:
            person = ties[hop][person]
        opening, closing = self.wording
        chain = "'s ".join([start, *hops])
        world = {"ties": ties, "start": start, "hops": hops}
        return Item(f"{opening} {chain}{closing}", person, world)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        if arguments["relation"] not in self.relations:
            raise ValueError("unknown relation")
        if arguments["person"] not in self.people:
            raise ValueError("unknown person")
        return str(item.world["ties"][arguments["relation"]][arguments["person"]])

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        person: str = item.world["start"]
        for hop in item.world["hops"]:
            person = call(self.tool_name, {"person": person, "relation": hop})
        return person


def make_task(variant: int, level: Level) -> MultiHop:
    """Make one variant. The full level has more people, relations and hops."""
    name, wording = pair(variant, TOOL_NAMES, WORDINGS)
    if level == "small":
        return MultiHop(name, wording, (3, 4), PEOPLE[:16], RELATIONS[:5])
    depth = random.Random(variant).choice(((3, 5), (3, 6), (4, 6)))
    return MultiHop(name, wording, depth, PEOPLE, RELATIONS)


family = Family("multi_hop", make_task, aim=0.654)
