"""The scripted rollouts of the probe: the ways in which a small model really behaves."""

import json
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainsmith.jobs.environment import ModelReply, ToolOutline

Calls = list[tuple[str, str]]

_LONGEST_ARGUMENTS = 10_000
_SAMPLES: dict[str, Any] = {"string": "a", "integer": 1, "number": 1.5, "boolean": True}
# A reward often looks for its format first, and only a reply in that format reaches the rest.
_ANSWER_FORMS = (
    "{}",
    "Answer: {}",
    "The answer is {}.",
    "<think>So.</think>\n<answer>{}</answer>",
    "\\boxed{{{}}}\n#### {}",
)


@dataclass(frozen=True)
class Script:
    """Makes `calls` one turn at a time, then says `ending`. With no ending it calls for ever."""

    calls: list[Calls]
    ending: str | None
    well_formed: bool = True
    cut_off: bool = False

    def reply(self, rollout: int, turn: int) -> ModelReply:
        if self.calls and (turn < len(self.calls) or self.ending is None):
            return ModelReply(rollout, calls=self.calls[turn % len(self.calls)])
        return ModelReply(rollout, content=self.ending or "", cut_off=self.cut_off)


def scripts(tools: Sequence[ToolOutline], answer: str) -> list[Script]:
    """Always the same number of scripts, so that they can form one group."""
    sound = [(tool.name, _arguments(tool.parameters)) for tool in tools]
    garbled = [
        (tool.name, arguments)
        for tool in tools
        for arguments in ('{"a": ', "[]", "{}", _mistyped(tool.parameters))
    ]
    in_one_turn = [sound] if sound else []
    endings = [
        form.format(text, text) for form in _ANSWER_FORMS for text in (answer, _near(answer))
    ]
    return [
        Script([[call] for call in sound], answer),
        *(Script(in_one_turn, ending) for ending in endings[1:]),
        Script(in_one_turn, "I do not know."),
        Script([], answer),
        Script([], ""),
        Script(in_one_turn, None),
        Script([], '<tool_call>{"name": \u00e9\u4e2d\n' * 5, cut_off=True),
        Script([[("no_such_tool", "{}")]], "-1.5e3", well_formed=False),
        Script([garbled] if garbled else [], "?", well_formed=False),
    ]


def _near(answer: str) -> str:
    """A wrong answer of the right shape: its last digit or letter is moved on by one."""
    for at in reversed(range(len(answer))):
        for ring in (string.digits, string.ascii_lowercase, string.ascii_uppercase):
            if answer[at] in ring:
                following = ring[(ring.index(answer[at]) + 1) % len(ring)]
                return f"{answer[:at]}{following}{answer[at + 1 :]}"
    return f"{answer}1"


def _arguments(schema: dict[str, Any]) -> str:
    """A schema that refers to itself could multiply a long constant past our memory."""
    text = ""
    for part in json.JSONEncoder().iterencode(_sample(schema)):
        if len(text := text + part) > _LONGEST_ARGUMENTS:
            return "{}"
    return text


def _sample(schema: Any, root: Any = None, depth: int = 0) -> Any:
    """A value that fits a JSON schema. The schema comes from the job, so it may be anything."""
    if not isinstance(schema, dict) or depth > 4:
        return None
    root = root or schema
    match schema, root:
        case {"$ref": str(reference)}, {"$defs": dict(definitions)}:
            return _sample(definitions.get(reference.rpartition("/")[2]), root, depth + 1)
        case ({"const": value}, _) | ({"enum": [value, *_]}, _):
            return value
        case {"anyOf": [first, *_]}, _:
            return _sample(first, root, depth + 1)
        case {"type": "array"}, _:
            return [_sample(schema.get("items"), root, depth + 1)]
        case {"properties": dict(properties)}, _:
            parts = list(properties.items())[: 32 if depth == 0 else 8]
            return {name: _sample(part, root, depth + 1) for name, part in parts}
    return _SAMPLES.get(str(schema.get("type")), "a")


def _mistyped(schema: dict[str, Any]) -> str:
    sample = _sample(schema)
    fields = sample.items() if isinstance(sample, dict) else ()
    return json.dumps({name: 7 if isinstance(value, str) else "x" for name, value in fields})
