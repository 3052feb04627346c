"""Composed string transforms. One of them is a cipher whose key only the tool knows."""

import random
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typing_extensions import override

from families.variety import pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

Transform = Callable[[str, dict[int, int]], str]

TRANSFORMS: tuple[tuple[str, Transform], ...] = (
    ("Return the text backwards.", lambda text, _: text[::-1]),
    ("Move the first letter to the end.", lambda text, _: text[1:] + text[:1]),
    ("Exchange the first two letters.", lambda text, _: text[1::-1] + text[2:]),
    ("Replace each letter by a secret key.", lambda text, key: text.translate(key)),
    ("Take every other letter, then the rest.", lambda text, _: text[::2] + text[1::2]),
    ("Remove the last letter.", lambda text, _: text[:-1]),
    ("Exchange upper and lower case.", lambda text, _: text.swapcase()),
    ("Add the first letter to the end.", lambda text, _: text + text[:1]),
)
CIPHER = 3
TOOL_NAMES = (
    ("reverse", "rotate", "swap", "encode", "weave", "trim", "recase", "echo"),
    ("flip", "cycle", "switch", "cipher", "deal", "chop", "toggle", "wrap"),
    ("mirror", "roll", "trade", "mask", "comb", "clip", "invert", "repeat"),
    ("backward", "spin", "exchange", "scramble", "unzip", "shorten", "swapcase", "extend"),
)
OPENINGS = ("Take", "Transform", "Begin with", "Process")
# A model that feeds a tool its own output for ever must not fill the context.
_LONGEST_TEXT = 40


@dataclass(frozen=True)
class StringPipeline(Task):
    """Passing a text through transforms. `depth` is the fewest and the most of an item."""

    tool_names: tuple[str, ...]
    opening: str
    depth: tuple[int, int]
    alphabet: str
    length: int

    @property
    @override
    def description(self) -> str:
        low, high = self.depth
        return (
            f"Pass a text of {self.length} letters from {self.alphabet[0]} to {self.alphabet[-1]} "
            f"through {low} to {high} transforms, with one tool call each. "
            "Reply with the text alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        return [
            ToolSpec(name, purpose, {"text": str})
            for name, (purpose, _) in zip(self.tool_names, TRANSFORMS, strict=False)
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1]

    @override
    def item(self, rng: random.Random) -> Item:
        start = text = "".join(rng.choices(self.alphabet, k=self.length))
        steps = rng.sample(range(len(self.tool_names)), rng.randint(*self.depth))
        if len(steps) > 2 and CIPHER not in steps:
            steps[rng.randrange(len(steps))] = CIPHER
        secret = "".join(rng.sample(self.alphabet, len(self.alphabet)))
        key = str.maketrans(self.alphabet + self.alphabet.upper(), secret + secret.upper())
        for step in steps:
            text = TRANSFORMS[step][1](text, key)
        chain = "".join(f", then {self.tool_names[step]}" for step in steps)
        world = {"start": start, "steps": steps, "key": key}
        return Item(f"{self.opening} [{start}]{chain}.", text, world)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        if not 0 < len(arguments["text"]) <= _LONGEST_TEXT:
            raise ValueError(f"the text must have 1 to {_LONGEST_TEXT} letters")
        return TRANSFORMS[self.tool_names.index(name)][1](arguments["text"], item.world["key"])

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        text: str = item.world["start"]
        for step in item.world["steps"]:
            text = call(self.tool_names[step], {"text": text})
        return text

    @override
    def score(self, item: Item, reply: str) -> float:
        """Case counts here, since a transform changes it."""
        return float(re.findall(r"\w+", reply)[-1:] == [item.answer])


def make_task(variant: int, level: Level) -> StringPipeline:
    """Make one variant. The full level has longer texts and more transforms."""
    names, opening = pair(variant, TOOL_NAMES, OPENINGS)
    if level == "small":
        return StringPipeline(names[:4], opening, (3, 4), "abcde"[: 5 - variant % 3 // 2], 3)
    rng = random.Random(variant)
    depth = rng.choice(((3, 5), (4, 5), (4, 6)))
    return StringPipeline(names, opening, depth, string.ascii_lowercase, rng.randint(6, 9))


family = Family("string_pipeline", make_task, aim=0.545)
