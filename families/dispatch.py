"""Conditional routing: what a tool reports at one hub decides the next call."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from typing_extensions import override

from families.variety import pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

HUBS = (
    *("Oslo", "Rome", "Lima", "Kyiv", "Doha", "Riga", "Bern", "Suva", "Baku", "Male", "Apia"),
    *("Lome", "Juba", "Dili", "Cork", "Graz", "Pune", "Kobe", "Nice", "Reno", "Faro", "Cali"),
)
DIRECTIONS = ("north", "east", "south", "west")
TOOL_NAMES = (
    ("forward", "detour", "load"),
    ("ship", "reroute", "backlog"),
    ("send", "divert", "traffic"),
    ("drive", "bypass", "congestion"),
)
OPENINGS = ("Leave", "Route it from", "Dispatch from", "Set out from")
FORWARD, DETOUR, LOAD = range(3)
BLOCKED = "blocked"

Ask = Callable[[int, dict[str, Any]], str]


class Leg(NamedTuple):
    """One leg of a route. With a `threshold`, a hub whose load is not over it sends `otherwise`."""

    direction: str
    threshold: int = 0
    otherwise: str = ""

    def __str__(self) -> str:
        rule = f" if the load there is over {self.threshold} or else {self.otherwise}"
        return self.direction + (rule if self.threshold else "")

    def heading(self, hub: str, ask: Ask) -> str:
        """The direction to take from this hub."""
        light = self.threshold and int(ask(LOAD, {"hub": hub})) <= self.threshold
        return self.otherwise if light else self.direction


def _answer(world: Any, tool: int, arguments: dict[str, Any]) -> str:
    hub = arguments["hub"]
    if hub not in world["loads"]:
        raise ValueError("unknown hub")
    if tool == LOAD:
        return str(world["loads"][hub])
    if (road := (hub, arguments["direction"])) not in world["roads"]:
        raise ValueError("unknown direction")
    if road in world["detours"]:
        return str(world["detours"][road]) if tool == DETOUR else BLOCKED
    if tool == DETOUR:
        raise ValueError("the road is open")
    return str(world["roads"][road])


def _travel(hub: str, legs: Sequence[Leg], ask: Ask) -> str:
    for leg in legs:
        road = {"hub": hub, "direction": leg.heading(hub, ask)}
        if (hub := ask(FORWARD, road)) == BLOCKED:
            hub = ask(DETOUR, road)
    return hub


@dataclass(frozen=True)
class Dispatch(Task):
    """Routing a parcel among hubs. `rules` is how many of an item's legs depend on a load."""

    tool_names: tuple[str, ...]
    opening: str
    depth: tuple[int, int]
    hubs: tuple[str, ...]
    rules: int

    @property
    @override
    def description(self) -> str:
        low, high = self.depth
        return (
            f"Route a parcel over {low} to {high} legs among {len(self.hubs)} hubs, and go round "
            f"a road that is {BLOCKED}. Reply with the last hub alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        road: dict[str, type] = {"hub": str, "direction": str}
        details: tuple[tuple[str, dict[str, type]], ...] = (
            (f"Return the next hub, or {BLOCKED}.", road),
            (f"Return the hub past a {BLOCKED} road.", road),
            ("Return the hub's load.", {"hub": str}),
        )
        return [
            ToolSpec(name, *detail) for name, detail in zip(self.tool_names, details, strict=False)
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1] + self.rules + 1

    @override
    def item(self, rng: random.Random) -> Item:
        start = rng.choice(self.hubs)
        legs = [Leg(direction) for direction in rng.sample(DIRECTIONS, rng.randint(*self.depth))]
        for place in rng.sample(range(len(legs)), min(self.rules, len(legs))):
            otherwise = rng.choice([d for d in DIRECTIONS if d != legs[place].direction])
            legs[place] = Leg(legs[place].direction, rng.randrange(30, 70), otherwise)
        world: dict[str, Any] = {
            "start": start,
            "legs": legs,
            "loads": {hub: rng.randrange(1, 100) for hub in self.hubs},
            "roads": {(hub, d): rng.choice(self.hubs) for hub in self.hubs for d in DIRECTIONS},
            "detours": {},
        }
        ask = partial(_answer, world)
        if rng.random() < 0.6:
            place = rng.randrange(len(legs))
            hub = _travel(start, legs[:place], ask)
            world["detours"][hub, legs[place].heading(hub, ask)] = rng.choice(self.hubs)
        calls: list[int] = []

        def counted(tool: int, arguments: dict[str, Any]) -> str:
            calls.append(tool)
            return ask(tool, arguments)

        end = _travel(start, legs, counted)
        # A route can come back to the blocked road.
        if len(calls) > self.max_calls:
            return self.item(rng)
        chain = "".join(f", then {leg}" for leg in legs)
        return Item(f"{self.opening} {start}{chain}.", end, world)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        return _answer(item.world, self.tool_names.index(name), arguments)

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        return _travel(
            item.world["start"],
            item.world["legs"],
            lambda tool, arguments: call(self.tool_names[tool], arguments),
        )


def make_task(variant: int, level: Level) -> Dispatch:
    """Make one variant. Only the full level has legs that depend on a hub's load."""
    names, opening = pair(variant, TOOL_NAMES, OPENINGS)
    if level == "small":
        return Dispatch(names[:2], opening, (3, 4), HUBS[: 16 + variant % 3], 0)
    rng = random.Random(variant)
    depth = rng.choice(((2, 3), (3, 3), (3, 4)))
    return Dispatch(names, opening, depth, HUBS[: rng.randint(18, 22)], rng.randint(1, 2))


family = Family("dispatch", make_task, aim=0.323)
