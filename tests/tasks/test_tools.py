import json
from enum import Enum
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import pytest

from trainsmith.errors import UsageError
from trainsmith.models.tool_calls import MalformedCall, ToolCall, parse_reply
from trainsmith.tasks import Family, loading
from trainsmith.tasks.tools import ToolSpec


class Pace(Enum):
    SLOW = "slow"
    FAST = "fast"


class Stop(TypedDict):
    city: str
    nights: "NotRequired[int]"


class Tree(TypedDict):
    branches: "list[Tree]"


FLAT = ToolSpec("f", "Does it.", {"a": int, "b": float, "c": str, "d": bool})
TRIP = ToolSpec(
    "trip",
    "Plans it.",
    {"limit": int | None, "pace": Pace, "stops": list[Stop], "seat": {"row": Literal[1, 2]}},
)
GOOD = {"pace": "slow", "stops": [{"city": "Oslo"}], "seat": {"row": 1}}


def test_flat_parameters_keep_the_text_that_models_were_trained_on():
    assert FLAT.signature() == "f(a: int, b: float, c: str, d: bool)"
    assert json.dumps(FLAT.schema()) == (
        '{"name": "f", "description": "Does it.", "parameters": {"type": "object", "properties": '
        '{"a": {"type": "integer"}, "b": {"type": "number"}, "c": {"type": "string"}, '
        '"d": {"type": "boolean"}}, "required": ["a", "b", "c", "d"]}}'
    )
    assert FLAT.complaint({"a": 1, "b": 1, "c": "", "d": False}) is None
    for arguments, complaint in [
        ({"z" * 50: 1}, f"unexpected argument '{'z' * 40}'"),
        ({"a": 1}, "missing argument 'b'"),
        ({"a": True}, "argument 'a' must be int"),
        ({"a": None}, "argument 'a' must be int"),
    ]:
        assert FLAT.complaint(arguments) == f"{complaint}; use {FLAT.signature()}"


def test_richer_parameters_have_an_inline_schema_and_a_signature():
    stop = {"city": {"type": "string"}, "nights": {"type": "integer"}}
    row = {"type": "integer", "enum": [1, 2]}
    assert TRIP.schema()["parameters"] == {
        "type": "object",
        "properties": {
            "limit": {"type": "integer"},
            "pace": {"type": "string", "enum": ["slow", "fast"]},
            "stops": {
                "type": "array",
                "items": {"type": "object", "properties": stop, "required": ["city"]},
            },
            "seat": {"type": "object", "properties": {"row": row}, "required": ["row"]},
        },
        "required": ["pace", "stops", "seat"],
    }
    assert TRIP.signature() == (
        "trip(limit: int | None, pace: Literal['slow', 'fast'], "
        "stops: list[{city: str, nights: int | None}], seat: {row: Literal[1, 2]})"
    )


def test_each_parameter_has_source_for_a_function():
    assert [(field.annotation, field.required) for field in TRIP.fields.values()] == [
        ("int", False),
        ("Literal['slow', 'fast']", True),
        ("list[dict]", True),
        ("dict", True),
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({}, None),
        ({"limit": None, "stops": [{"city": "Oslo", "nights": 2}]}, None),
        ({"limit": "2"}, "argument 'limit' must be int"),
        ({"pace": ["slow"]}, "argument 'pace' must be one of 'slow', 'fast'"),
        ({"stops": {}}, "argument 'stops' must be list[dict]"),
        ({"stops": [{"city": "Oslo"}, {}]}, "missing argument 'stops[1].city'"),
        ({"stops": [None]}, "argument 'stops[0]' must be dict"),
        ({"seat": {"row": True}}, "argument 'seat.row' must be one of 1, 2"),
        ({"seat": {"row": 1, "x": 1}}, "unexpected argument 'seat.x'"),
    ],
)
def test_a_complaint_names_the_place(change, complaint):
    assert TRIP.complaint(GOOD | change) == (complaint and f"{complaint}; use {TRIP.signature()}")


@pytest.mark.parametrize(
    "kind", [bytes, list, dict, "int", [int], int | str, list[int | None], Literal[1, "a"], Tree]
)
def test_an_unsupported_type_is_refused_by_name(monkeypatch, kind):
    task = loading.make_task("calc_chain", 0, "small")
    monkeypatch.setattr(type(task), "tools", property(lambda _: [ToolSpec("f", "", {"a": kind})]))
    monkeypatch.setattr(loading, "load_family", lambda name: Family(name, lambda *_: task))
    with pytest.raises(UsageError, match=r"^mine: f's a\S* (must|is) "):
        loading.make_task("mine", 0, "small")


def attempts(body):
    return parse_reply(f"<tool_call>{json.dumps(body)}</tool_call>").attempts


def test_a_call_that_says_parameters_is_told_where_arguments_go():
    cases = (Path(__file__).parent / "cases" / "tool_replies.jsonl").read_text().splitlines()
    assert parse_reply(json.loads(cases[0])["reply"]).attempts == [
        MalformedCall('unexpected key "parameters"; the arguments go in "arguments"')
    ]


@pytest.mark.parametrize(
    "rest",
    [
        {"args": {"a": 4}},
        {"a": 4},
        {"id": 4},
        {"arguments": {}, "parameters": {"a": 4}},
        {"arguments": {"a": 4}, "b": 9},
        {"arguments": '{"a": 4}'},
        {"arguments": None},
    ],
)
def test_arguments_in_the_wrong_place_are_never_dropped(rest):
    [attempt] = attempts({"name": "add", **rest})
    assert isinstance(attempt, MalformedCall)


def test_a_call_may_have_no_arguments_or_carry_an_id():
    assert attempts({"name": "now"}) == [ToolCall("now", {})]
    body = {"id": "1", "type": "function", "name": "add", "arguments": {"a": 4}}
    assert attempts(body) == [ToolCall("add", {"a": 4})]
