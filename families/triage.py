"""On-call triage: trace an incident through services and deploys. No run trains on it unasked."""

import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typing_extensions import override

from families.variety import PEOPLE, pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

SERVICES = (
    *("auth", "billing", "cart", "search", "mail", "media", "orders", "stock", "pricing"),
    *("profile", "reviews", "tax", "coupons", "fraud", "maps", "chat"),
)
TOOL_NAMES = (
    ("affected", "upstream", "deployed", "author", "health"),
    ("paged", "depends_on", "rollout", "shipper", "status"),
    ("alerting", "provider", "release", "owner", "probe"),
    ("impacted", "backend", "change", "committer", "vitals"),
)
OPENINGS = ("Name the", "Find the", "Report the", "Give me the")
AFFECTED, UPSTREAM, DEPLOYED, AUTHOR, HEALTH = range(5)
# What a question can ask for, each one call further from the incident.
FINDINGS = ("service", "source", "deploy", "author")


def _entry(table: Any, key: object, noun: str) -> Any:
    if key not in table:
        raise ValueError(f"unknown {noun}")
    return table[key]


@dataclass(frozen=True)
class ShortTriage(Task):
    """The small level. Each tool gives one fact, and the next call needs it."""

    tool_names: tuple[str, ...]
    opening: str
    depth: tuple[int, int]
    services: tuple[str, ...]

    @property
    @override
    def description(self) -> str:
        return (
            f"Trace an incident among {len(self.services)} services to its source, the deploy "
            "there and its author. Reply with what is asked alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        names = self.tool_names
        return [
            ToolSpec(names[AFFECTED], "Return the service that paged.", {"incident": int}),
            ToolSpec(names[UPSTREAM], "Return the source of its errors.", {"service": str}),
            ToolSpec(names[DEPLOYED], "Return its last deploy.", {"service": str, "incident": int}),
            ToolSpec(names[AUTHOR], "Return who shipped it.", {"deploy": int}),
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1]

    @override
    def item(self, rng: random.Random) -> Item:
        incident, *numbers = rng.sample(range(10, 100), len(self.services) + 1)
        ring = rng.sample(self.services, len(self.services))
        deploys = dict(zip(ring, numbers, strict=True))
        authors = {number: rng.choice(PEOPLE[:16]) for number in numbers}
        depth = rng.randint(*self.depth)
        answer = (ring[0], ring[1], deploys[ring[1]], authors[deploys[ring[1]]])[depth - 1]
        world = {
            "incident": incident,
            "depth": depth,
            "affected": {incident: ring[0]},
            "upstream": dict(zip(ring, ring[1:] + ring[:1], strict=True)),
            "deploys": deploys,
            "authors": authors,
        }
        question = f"{self.opening} {FINDINGS[depth - 1]} of incident {incident}."
        return Item(question, str(answer), world)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        world, tool = item.world, self.tool_names.index(name)
        if tool == AUTHOR:
            return str(_entry(world["authors"], arguments["deploy"], "deploy"))
        if tool == UPSTREAM:
            return str(_entry(world["upstream"], arguments["service"], "service"))
        affected = _entry(world["affected"], arguments["incident"], "incident")
        if tool == AFFECTED:
            return str(affected)
        return str(_entry(world["deploys"], arguments["service"], "service"))

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        names, incident, depth = self.tool_names, item.world["incident"], item.world["depth"]
        found = call(names[AFFECTED], {"incident": incident})
        if depth > 1:
            found = call(names[UPSTREAM], {"service": found})
        if depth > 2:
            found = call(names[DEPLOYED], {"service": found, "incident": incident})
        return call(names[AUTHOR], {"deploy": int(found)}) if depth > 3 else found


@dataclass(frozen=True)
class Triage(Task):
    """The full level. Tools give lists, from which to pick the failing service and the deploy."""

    tool_names: tuple[str, ...]
    opening: str
    dependencies: int
    deploys: int

    @property
    @override
    def description(self) -> str:
        return (
            f"Trace an incident to the one failing service of the {self.dependencies} that it "
            f"depends on, to the last of its {self.deploys} deploys before the incident began, "
            "and to its author. Reply with what is asked alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        names, service = self.tool_names, {"service": str}
        return [
            ToolSpec(names[AFFECTED], "Return its service and start time.", {"incident": int}),
            ToolSpec(names[UPSTREAM], "List the services that it depends on.", service),
            ToolSpec(names[DEPLOYED], "List its deploys today, with their times.", service),
            ToolSpec(names[AUTHOR], "Return who shipped the deploy.", {"deploy": int}),
            ToolSpec(names[HEALTH], "Return healthy or failing.", service),
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.dependencies + 4

    @override
    def item(self, rng: random.Random) -> Item:
        incident, service = rng.randrange(1000, 10_000), rng.choice(SERVICES)
        upstream = {
            name: rng.sample([other for other in SERVICES if other != name], self.dependencies)
            for name in SERVICES
        }
        source = rng.choice(upstream[service])
        numbers = iter(rng.sample(range(100, 1000), len(SERVICES) * self.deploys))
        deploys = {
            name: [(next(numbers), at) for at in rng.sample(range(0, 1400, 10), self.deploys)]
            for name in SERVICES
        }
        culprit, shipped = rng.choice(deploys[source])
        authors = {number: rng.choice(PEOPLE) for day in deploys.values() for number, _ in day}
        asked = rng.choice(FINDINGS[2:])
        world = {
            "incident": incident,
            "asked": asked,
            "affected": {incident: f"{service} since {_clock(shipped + rng.randint(1, 9))}"},
            "upstream": upstream,
            "failing": {service, source},
            "deploys": deploys,
            "authors": authors,
        }
        question = (
            f"{self.opening} {'deploy' if asked == 'deploy' else 'author of the deploy'} that "
            f"caused incident {incident}: the last before it began, on its failing dependency."
        )
        return Item(question, str(culprit) if asked == "deploy" else authors[culprit], world)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        world, tool = item.world, self.tool_names.index(name)
        if tool == AFFECTED:
            return str(_entry(world["affected"], arguments["incident"], "incident"))
        if tool == AUTHOR:
            return str(_entry(world["authors"], arguments["deploy"], "deploy"))
        upstream = _entry(world["upstream"], service := arguments["service"], "service")
        if tool == UPSTREAM:
            return ", ".join(upstream)
        if tool == HEALTH:
            return "failing" if service in world["failing"] else "healthy"
        return ", ".join(f"{number} at {_clock(at)}" for number, at in world["deploys"][service])

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        names = self.tool_names
        page = call(names[AFFECTED], {"incident": item.world["incident"]})
        service, began = page.split(" since ")
        source = next(
            name
            for name in call(names[UPSTREAM], {"service": service}).split(", ")
            if call(names[HEALTH], {"service": name}) == "failing"
        )
        day = [d.split(" at ") for d in call(names[DEPLOYED], {"service": source}).split(", ")]
        _, deploy = max((at, number) for number, at in day if at < began)
        if item.world["asked"] == "deploy":
            return deploy
        return call(names[AUTHOR], {"deploy": int(deploy)})


def _clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"


def make_task(variant: int, level: Level) -> ShortTriage | Triage:
    """Make one variant, of the class for its level."""
    names, opening = pair(variant, TOOL_NAMES, OPENINGS)
    if level == "small":
        return ShortTriage(names, opening, (3, 4), SERVICES[: 12 + variant % 3])
    rng = random.Random(variant)
    return Triage(names, opening, rng.randint(2, 3), rng.randint(2, 4))


family = Family("triage", make_task, held_out=True, aim=0.352)
