"""The example family of docs/families.md."""

# ruff: noqa: SIM905
from dataclasses import dataclass

from trainsmith import Family, Item, Task, ToolSpec

TOWNS = "Oslo Rome Lima Kyiv Doha Riga Bern Suva Baku Apia Cork Graz".split()


@dataclass(frozen=True)
class Weather(Task):
    tool_name: str

    description = "Look up a town's temperature. End the reply with the number."
    max_calls = 1

    @property
    def tools(self):
        return [ToolSpec(self.tool_name, "Return the temperature.", {"town": str})]

    def item(self, rng):
        degrees, town = {name: rng.randrange(1, 45) for name in TOWNS}, rng.choice(TOWNS)
        world = {"degrees": degrees, "town": town}
        return Item(f"How warm is {town}?", str(degrees[town]), world)

    def run_tool(self, item, name, arguments):
        if arguments["town"] not in TOWNS:
            raise ValueError("no such town")
        return str(item.world["degrees"][arguments["town"]])

    def solve(self, item, call):
        return call(self.tool_name, {"town": item.world["town"]})


def make_task(variant, level):
    return Weather(("temperature", "weather")[variant % 2])


family = Family("weather", make_task)
