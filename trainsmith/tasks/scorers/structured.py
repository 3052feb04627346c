"""Decides whether a reply gives the expected JSON value, or makes the expected tool calls."""

import json
import re
from decimal import Decimal
from typing import Any

from trainsmith.models.tool_calls import OPEN, ToolCall, parse_reply
from trainsmith.tasks.scorers.prose import stands

NOT_JSON = object()
_BRACKET = re.compile(r"[\[\]{}]")
_FENCE = re.compile(r"```(?:json)?", re.I)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key with two values is two guesses")
    return found


# Decimal keeps long numbers apart, and never works out a huge exponent.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=Decimal,
    parse_int=Decimal,
    parse_constant=lambda name: (name,),
)
_FAULTS = (ValueError, ArithmeticError, RecursionError)


def json_value(text: str) -> Any:
    """The value of a text that is all JSON, or `NOT_JSON`."""
    try:
        return _DECODER.decode(text)
    except _FAULTS:
        return NOT_JSON


def is_structure(text: str) -> bool:
    """Whether the text is a JSON object or array."""
    return text.lstrip().startswith(("{", "[")) and json_value(text) is not NOT_JSON


def gives_json(answer: str, reply: str, prose_before: bool, prose_after: bool) -> bool:
    """Whether the reply holds one JSON value, and that is the answer's."""
    wanted = json_value(answer)
    if not isinstance(wanted, dict | list):
        return wanted is not NOT_JSON and _same(wanted, json_value(_FENCE.sub("", reply)))
    if not (bracket := _BRACKET.search(reply)):
        return False
    try:
        given, end = _DECODER.raw_decode(reply, bracket.start())
    except _FAULTS:
        return False
    before, after = _FENCE.sub("", reply[: bracket.start()]), _FENCE.sub("", reply[end:])
    if (before.strip() and not prose_before) or (after.strip(". \r\n") and not prose_after):
        return False
    return not _BRACKET.search(after) and stands(before, after) and _same(wanted, given)


def _same(wanted: Any, given: Any) -> bool:
    pairs = [(wanted, given)]
    while pairs:
        one, other = pairs.pop()
        if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
            pairs.extend((value, other[key]) for key, value in one.items())
        elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            pairs.extend(zip(one, other, strict=True))
        elif (
            isinstance(one, dict | list)
            or isinstance(one, bool) != isinstance(other, bool)
            or one != other
        ):
            return False
    return True


def calls_in(answer: str) -> list[ToolCall]:
    """The calls of an answer in `<tool_call>` blocks."""
    return parse_reply(answer).calls if OPEN in answer else []


def call_patterns(answer: str) -> list[ToolCall]:
    """The calls of `[{"name": {"parameter": [accepted values]}}]`, or none if it is not that."""
    try:
        listed = json.loads(answer)
    except _FAULTS:
        return []
    if not isinstance(listed, list):
        return []
    if not all(isinstance(call, dict) and len(call) == 1 for call in listed):
        return []
    calls = [ToolCall(*pair) for call in listed for pair in call.items()]
    return calls if all(_is_pattern(call.arguments) for call in calls) else []


def makes_calls(wanted: list[ToolCall], given: list[ToolCall], patterns: bool) -> bool:
    """Whether each given call is one of those wanted, in any order, with none left over."""
    if len(wanted) != len(given):
        return False
    fits = _fits if patterns else _same
    choices = [
        [
            at
            for at, call in enumerate(given)
            if call.name == want.name and fits(want.arguments, call.arguments)
        ]
        for want in wanted
    ]
    taken: dict[int, int] = {}

    # A call may fit two patterns, so an earlier pattern may have to give its call up.
    def place(want: int, tried: set[int]) -> bool:
        for at in sorted(choices[want], key=taken.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in taken or place(taken[at], tried):
                    taken[at] = want
                    return True
        return False

    return all(place(want, set()) for want in range(len(wanted)))


def _is_pattern(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) for each in value.values())


def _fits(pattern: Any, given: Any) -> bool:
    if isinstance(pattern, list) and isinstance(given, list):
        return len(pattern) == len(given) and all(map(_fits, pattern, given))
    if not _is_pattern(pattern) or not isinstance(given, dict):
        return _same(pattern, given)
    return given.keys() <= pattern.keys() and all(
        any(_fits(value, given[name]) for value in accepted) if name in given else "" in accepted
        for name, accepted in pattern.items()
    )
