"""The scripted models that the probe plays against a job's environment."""

import json
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from trainsmith.jobs.environment import ModelReply, ToolOutline
from trainsmith.tasks.scorers.structured import call_patterns, calls_in

Calls = list[tuple[str, str]]

_LONGEST_ARGUMENTS = 10_000
_SAMPLES: dict[str, Any] = {"string": "a", "integer": 1, "number": 1.5, "boolean": True}
# A reward often looks for its format first, and only a reply in that format reaches the rest.
BARE, TAGGED, BOXED = "{}", "<think>So.</think>\n<answer>{}</answer>", "\\boxed{{{}}}\n#### {}"
_ANSWER_FORMS = (BARE, "Answer: {}", "The answer is {}.", TAGGED, BOXED)
_TAG = re.compile(r"<([A-Za-z_][\w-]{0,30})>")
_MOST_TAGS, _MOST_TOOLS_ALONE = 4, 8


@dataclass(frozen=True)
class Script:
    """A scripted model. It makes `calls` one turn at a time, and then says `ending`.

    With no ending it calls for ever. One with a `form` ends in an answer, `right` or not, in it.
    """

    calls: list[Calls]
    ending: str | None
    well_formed: bool = True
    cut_off: bool = False
    form: str | None = None
    right: bool = False

    def reply(self, rollout: int, turn: int) -> ModelReply:
        """What it says at that turn."""
        if self.calls and (turn < len(self.calls) or self.ending is None):
            return ModelReply(rollout, calls=self.calls[turn % len(self.calls)])
        return ModelReply(rollout, content=self.ending or "", cut_off=self.cut_off)


def scripts(tools: Sequence[ToolOutline], answer: str, one_turn: bool) -> list[Script]:
    """The scripts to try on one row. Their number is fixed, so that they can form one group."""
    sound = [(tool.name, _arguments(tool.parameters)) for tool in tools]
    garbled = [
        (tool.name, arguments)
        for tool in tools
        for arguments in ('{"a": ', "[]", "{}", _mistyped(tool.parameters))
    ]
    in_one_turn = [sound] if sound else []
    # With one turn, a script that began with calls would never give its answer.
    first = [] if one_turn else in_one_turn
    return [
        Script([[call] for call in sound], answer),
        *(
            Script(first, form.format(text, text), form=form, right=text == answer)
            for form in _ANSWER_FORMS
            for text in (answer, _near(answer))
        ),
        Script(first, "I do not know."),
        Script([], answer),
        Script([], ""),
        Script(in_one_turn, None),
        Script([], '<tool_call>{"name": \u00e9\u4e2d\n' * 5, cut_off=True),
        Script([[("no_such_tool", "{}")]], "-1.5e3", well_formed=False),
        Script([garbled] if garbled else [], "?", well_formed=False),
    ]


def further_scripts(
    tools: Sequence[ToolOutline], answer: str, prompts: Iterable[str], one_turn: bool
) -> list[Script]:
    """Other ways to be right, for a job whose reward told none of `scripts` from another."""
    sound = [(tool.name, _arguments(tool.parameters)) for tool in tools]
    first = [sound] if sound and not one_turn else []
    tags = list(dict.fromkeys(tag for text in prompts for tag in _TAG.findall(text)))
    tagged = [f"<{tag}>{answer}</{tag}>" for tag in tags[:_MOST_TAGS]]
    endings = [
        *tagged,
        "\n".join(tagged),
        json.dumps({"answer": answer}),
        f"Final answer: {answer}",
        f"FINAL ANSWER: {answer}",
    ]
    alone = [
        [(tool.name, _arguments(tool.parameters, answer))] for tool in tools[:_MOST_TOOLS_ALONE]
    ]
    return [
        *(Script(first, ending) for ending in dict.fromkeys(endings) if ending),
        *(Script([calls], answer) for calls in (*alone, _calls_named(answer)) if calls),
    ]


def _calls_named(answer: str) -> Calls:
    """The calls that an answer spells out, as a data task's may."""
    exact = [(call.name, json.dumps(call.arguments)) for call in calls_in(answer)]
    return exact or [(c.name, json.dumps(_accepted(c.arguments))) for c in call_patterns(answer)]


def _accepted(pattern: Any, depth: int = 0) -> Any:
    """A value that fits a pattern, which lists each key's accepted values. "" leaves a key out."""
    if depth > 8:
        return None
    if isinstance(pattern, list):
        return [_accepted(part, depth + 1) for part in pattern]
    if isinstance(pattern, dict) and all(isinstance(part, list) for part in pattern.values()):
        needed = {key: values for key, values in pattern.items() if values and "" not in values}
        return {key: _accepted(values[0], depth + 1) for key, values in needed.items()}
    return pattern


def _near(answer: str) -> str:
    """A wrong answer of the right shape: its last digit or letter is moved on by one."""
    for at in reversed(range(len(answer))):
        for ring in (string.digits, string.ascii_lowercase, string.ascii_uppercase):
            if answer[at] in ring:
                following = ring[(ring.index(answer[at]) + 1) % len(ring)]
                return f"{answer[:at]}{following}{answer[at + 1 :]}"
    return f"{answer}1"


def _arguments(schema: dict[str, Any], answer: str = "") -> str:
    """Arguments that fit a schema. They hold `answer` where they can, as a tool may submit it."""
    sample, text = _sample(schema), ""
    if answer and isinstance(sample, dict):
        sample = {name: _like(value, answer) for name, value in sample.items()}
    # A schema that refers to itself could multiply a long constant past our memory.
    for part in json.JSONEncoder().iterencode(sample):
        if len(text := text + part) > _LONGEST_ARGUMENTS:
            return "{}"
    return text


def _like(value: Any, answer: str) -> Any:
    """The answer in the type of `value`, or else `value`."""
    try:
        return type(value)(answer) if type(value) in (str, int, float) else value
    except ValueError:
        return value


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
