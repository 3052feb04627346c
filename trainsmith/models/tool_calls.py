"""The `<tool_call>{"name": ..., "arguments": ...}</tool_call>` format, as Qwen3 writes it."""

import json
from dataclasses import dataclass
from typing import Any

OPEN, CLOSE = "<tool_call>", "</tool_call>"
THINK, THINK_END = "<think>", "</think>"
SHAPE = OPEN + '{"name": NAME, "arguments": {...}}' + CLOSE
# Of one call of a job's tool or a family's. It is some 250,000 tokens, past any context here.
MAX_RESULT_LENGTH = 200_000
RESULT_TOO_LONG = f"the result is over {MAX_RESULT_LENGTH:,} characters"

# Not strict: models often put a raw line break inside a string, and its meaning is plain.
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool. As text, it is what a model would write."""

    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        body = json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)
        return f"{OPEN}{body}{CLOSE}"


@dataclass(frozen=True)
class MalformedCall:
    """An attempt at a call that could not be read. `shape` is how a call should look."""

    reason: str
    shape: str = SHAPE


@dataclass(frozen=True)
class Reply:
    """One assistant turn: its prose, and its attempts at calls in order."""

    content: str
    attempts: list[ToolCall | MalformedCall]
    thinking: str = ""

    @property
    def calls(self) -> list[ToolCall]:
        """The attempts that are well formed."""
        return [attempt for attempt in self.attempts if isinstance(attempt, ToolCall)]


def assistant_message(content: str, calls: list[ToolCall]) -> dict[str, Any]:
    """A reply as a chat message in OpenAI's form. Its calls have no ids."""
    made = [{"type": "function", "function": vars(call)} for call in calls]
    return {"role": "assistant", "content": content, **({"tool_calls": made} if made else {})}


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the rest. Thinking that never ends takes all of the text."""
    if not text.lstrip().startswith(THINK):
        return "", text
    thinking, _, rest = text.lstrip().removeprefix(THINK).partition(THINK_END)
    return thinking.strip(), rest


def parse_reply(text: str) -> Reply:
    """Split a model's text into its thinking, its prose and its attempts at calls."""
    thinking, text = split_thinking(text)
    prose: list[str] = []
    attempts: list[ToolCall | MalformedCall] = []
    while True:
        before, opened, text = text.partition(OPEN)
        prose.append(before)
        if not opened:
            return Reply("".join(prose).strip(), attempts, thinking)
        attempt, text = _parse_call(text.lstrip())
        attempts.append(attempt)


def _parse_call(text: str) -> tuple[ToolCall | MalformedCall, str]:
    # Decoding before looking for the closing tag lets an argument contain that tag.
    try:
        body, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError) as error:
        reason = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large"
        reason = reason.removesuffix(" at").removesuffix(" starting")
        return MalformedCall(f"the call is not valid JSON ({reason})"), text.partition(CLOSE)[2]
    gap, closed, rest = text[end:].partition(CLOSE)
    if not closed or gap.strip():
        return MalformedCall(f"{CLOSE} must follow the JSON object"), rest
    if not isinstance(body, dict) or not isinstance(body.get("name"), str):
        return MalformedCall('the call needs a "name"'), rest
    # Any other key may hold arguments, and a call that ran without them would mislead the model.
    known = {"name", "arguments", "id", "type"} if "arguments" in body else {"name"}
    if unknown := [key for key in body if key not in known]:
        key = json.dumps(unknown[0][:40])
        return MalformedCall(f'unexpected key {key}; the arguments go in "arguments"'), rest
    arguments = body.get("arguments", {})
    if not isinstance(arguments, dict):
        return MalformedCall('"arguments" must be an object'), rest
    return ToolCall(body["name"], arguments), rest
