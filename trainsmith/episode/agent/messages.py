"""Turns as OpenAI's chat messages: reading one's tool calls, and pairing them with answers."""

import json
from typing import Any

from trainsmith.models.tool_calls import THINK, THINK_END, MalformedCall, Reply, ToolCall

Message = dict[str, Any]


def read_message(message: Message) -> tuple[Reply, str]:
    """Return an assistant message's tool calls, and its text for the transcript."""
    content = str(message.get("content") or "")
    thinking = str(message.get("reasoning_content") or message.get("reasoning") or "")
    attempts = [_attempt(call) for call in _calls(message)]
    lines = [f"{THINK}\n{thinking}\n{THINK_END}" if thinking else "", content]
    for attempt, call in zip(attempts, _calls(message), strict=True):
        lines.append(str(attempt) if isinstance(attempt, ToolCall) else json.dumps(call))
    return Reply(content, attempts, thinking), "\n".join(filter(None, lines))


def exchange(said: Message, answers: list[dict[str, str]], serial: int) -> list[Message]:
    """Return a turn and its answers, in the form that strict servers insist on."""
    calls = []
    for number, call in enumerate(_calls(said)):
        attempt = _attempt(call)
        # Some servers parse old calls again, and refuse the whole request over a broken one.
        arguments = attempt.arguments if isinstance(attempt, ToolCall) else {}
        # Half of a surrogate pair could not be sent at all.
        text = json.dumps(arguments, ensure_ascii=False).encode(errors="backslashreplace").decode()
        function = (call.get("function") or {}) | {"arguments": text}
        calls.append(
            call | {"id": call.get("id") or f"call{serial}x{number}", "function": function}
        )
    rest = {key: value for key, value in said.items() if key != "tool_calls"}
    if not calls:
        return [rest | {"role": "assistant", "content": said.get("content") or ""}, *answers]
    replies = (a | {"tool_call_id": call["id"]} for a, call in zip(answers, calls, strict=True))
    return [rest | {"role": "assistant", "tool_calls": calls}, *replies]


def _calls(message: Message) -> list[Message]:
    return list(message.get("tool_calls") or ())


def _attempt(call: Message) -> ToolCall | MalformedCall:
    function = call.get("function") or {}
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        return MalformedCall("the arguments did not parse", "them as one JSON object")
    return ToolCall(str(function.get("name")), arguments)
