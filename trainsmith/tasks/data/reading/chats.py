"""Reads the chat messages, tools and function calls in a row, as OpenAI and BFCL write them."""

import json
import re
from collections.abc import Sequence
from typing import Any

from trainsmith.models.tool_calls import OPEN, ToolCall
from trainsmith.models.tool_template import NO_PARAMETERS
from trainsmith.tasks.data.reading.rows import BadRow, cell_text, json_text, parsed

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_TYPES = {
    **dict.fromkeys(("object", "dict", "hashmap"), "object"),
    **dict.fromkeys(("array", "list", "tuple", "set", "arraylist"), "array"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("integer", "int", "long"), "integer"),
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    "null": "null",
}


def read_chat(cell: Any) -> list[Message] | None:
    """A cell's messages, each a role and a text with any calls in it. None if it is no chat."""
    chat = parsed(cell)
    # BFCL has a list of messages for each turn.
    turns = chat if isinstance(chat, list) and chat and isinstance(chat[0], list) else [chat]
    first = turns[0][0] if isinstance(turns[0], list) and turns[0] else None
    if not isinstance(first, dict) or not ("role" in first or {"from", "value"} <= set(first)):
        return None
    if len(turns) > 1:
        raise BadRow("has several turns to answer, and a row can have only one")
    roles = [_ROLES[_speaker(message)] for message in turns[0]]
    asked = max((at for at, role in enumerate(roles) if role == "user"), default=0)
    return [_message(message, is_history=at < asked) for at, message in enumerate(turns[0])]


def split_reply(chat: Sequence[Message]) -> tuple[Sequence[Message], str]:
    """The messages up to the user's last, and the reply to it."""
    last = max((at for at, message in enumerate(chat) if message["role"] == "user"), default=None)
    if last is None:
        raise BadRow("has no user message")
    after = chat[last + 1 :]
    if not after:
        return chat, ""
    # What follows a call rests on its result, which the model is not shown.
    replies = [m["content"] for m in after if m["role"] == "assistant"]
    if calls := next((reply for reply in replies if OPEN in reply), None):
        return chat[: last + 1], calls
    if len(after) > 1 or not replies:
        raise BadRow("does not end with one user message and one reply")
    return chat[: last + 1], replies[0]


def read_tools(cell: Any) -> tuple[dict[str, Any], ...]:
    """Each tool as its name, its description and its parameters in JSON Schema."""
    tools = parsed(cell) or []
    if not isinstance(tools, list | dict):
        raise BadRow("has tools that are not a JSON list")
    tools = json.loads(json_text(tools, "tools"))
    return tuple(map(_tool, tools if isinstance(tools, list) else [tools]))


def read_calls(cell: Any, tools: Sequence[dict[str, Any]]) -> tuple[str, tuple[str, ...]]:
    """An answer of calls as a model writes it, and BFCL's accepted values if it has those."""
    entries = json.loads(json_text(cell if isinstance(cell, list) else [cell], "answer"))
    if not entries or not all(map(_lists_accepted_values, entries)):
        return "".join(str(_call(entry)) for entry in entries), ()
    required = {tool["name"]: tool["parameters"].get("required", ()) for tool in tools}
    calls = [
        ToolCall(name, _first_accepted(arguments, required.get(name, ())))
        for entry in entries
        for name, arguments in entry.items()
    ]
    return "".join(map(str, calls)), (json.dumps(entries),)


def _speaker(message: Any) -> str:
    if not isinstance(message, dict):
        raise BadRow("has a message that is not an object")
    speaker = str(message.get("role", message.get("from"))).strip().lower()
    if speaker not in _ROLES:
        raise BadRow(f"has a message with the unknown role {speaker[:30]!r}")
    return speaker


def _message(message: Any, is_history: bool) -> Message:
    speaker, content = _speaker(message), message.get("content", message.get("value"))
    calls = message.get("tool_calls") or message.get("function_call")
    if speaker == "function_call":
        calls, content = content, None
    if calls:
        calls = parsed(calls)
        text = "".join(str(_call(call)) for call in (calls if isinstance(calls, list) else [calls]))
        # The words beside a call are part of the prompt, but no part of an answer.
        words = content if is_history and isinstance(content, str) else ""
        return {"role": _ROLES[speaker], "content": cell_text(words + text, "calls")}
    if isinstance(content, list) and _ROLES[speaker] != "tool":
        if not all(isinstance(part, dict) and "text" in part for part in content):
            raise BadRow("has a message with a part that is not text")
        content = "\n".join(cell_text(part["text"], "messages") for part in content)
    elif isinstance(content, list | dict):
        content = json_text(content, "messages")
    return {"role": _ROLES[speaker], "content": cell_text(content, "messages")}


def _named(entry: Any, noun: str) -> dict[str, Any]:
    """OpenAI puts a tool or a call under `function`."""
    bare = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(bare, dict) or not isinstance(bare.get("name"), str) or not bare["name"]:
        raise BadRow(f"has a {noun} with no name")
    return bare


def _call(entry: Any) -> ToolCall:
    call = _named(entry, "call")
    keys = [key for key in ("arguments", "parameters", "args", "input") if key in call]
    arguments = (parsed(call[keys[0]]) or {}) if keys else {}
    if not isinstance(arguments, dict) or (not keys and set(call) - {"name", "id", "type"}):
        raise BadRow('has a call whose "arguments" are not a JSON object')
    return ToolCall(call["name"], json.loads(json_text(arguments, "calls")))


def _tool(entry: Any) -> dict[str, Any]:
    tool = _named(entry, "tool")
    parameters = parsed(tool.get("parameters", tool.get("input_schema"))) or {}
    if not isinstance(parameters, dict):
        raise BadRow("has a tool whose parameters are not an object")
    if "properties" not in parameters and all(isinstance(p, dict) for p in parameters.values()):
        parameters = {"properties": parameters}
    # The keys keep their order, since the served model is sent the tool as it was written.
    schema = _schema(parameters)
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or ""),
        "parameters": schema if "type" in schema else NO_PARAMETERS | schema,
    }


def _schema(schema: Any) -> Any:
    """JSON Schema's names in place of Python's. A type that it lacks, like `any`, is dropped."""
    if isinstance(schema, list):
        return [_schema(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "type":
            names = value if isinstance(value, list) else [value]
            types = [_TYPES.get(re.split(r"\W", str(name).lower())[0]) for name in names]
            if types and all(types):
                result[key] = list(dict.fromkeys(types)) if isinstance(value, list) else types[0]
        elif key in ("properties", "$defs", "definitions"):
            if not isinstance(value, dict):
                raise BadRow(f"has a tool whose {key} are not an object")
            result[key] = {name: _schema(part) for name, part in value.items()}
        elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            result[key] = _schema(value)
        elif key != "optional" and (key != "required" or isinstance(value, list)):
            result[key] = value
    return result


def _lists_accepted_values(entry: Any) -> bool:
    """BFCL writes a call as `{name: {argument: [accepted values]}}`."""
    if not isinstance(entry, dict) or len(entry) != 1:
        return False
    (arguments,) = entry.values()
    return isinstance(arguments, dict) and all(isinstance(v, list) for v in arguments.values())


def _first_accepted(pattern: Any, required: Sequence[str] = ()) -> Any:
    if isinstance(pattern, list):
        return [_first_accepted(part) for part in pattern]
    if not isinstance(pattern, dict):
        return pattern
    chosen = {}
    for name, listed in pattern.items():
        values = listed if isinstance(listed, list) else [listed]
        # An empty text means that the argument may be left out.
        if name in required:
            values = [value for value in values if value != ""]
        if values and values[0] != "":
            chosen[name] = _first_accepted(values[0])
    return chosen
