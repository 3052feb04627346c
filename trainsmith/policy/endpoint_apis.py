"""The two APIs of an endpoint, Chat Completions and Responses. Both are given as chat messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import openai

from trainsmith.models.chat import ToolSchema, as_functions
from trainsmith.runs.records import Tokens

Json = dict[str, Any]

# The key under which a message keeps the output items of the response that it was made from.
ITEMS = "response_items"
_FEWEST_OUTPUT_TOKENS = 16


@dataclass(frozen=True)
class Answer:
    """An endpoint's reply.

    `message` has all that the endpoint gave, so that it can be sent back in later turns.
    """

    message: Json
    cut_off: bool
    usage: Tokens | None


class Api(Protocol):
    """How a request is written and sent, and how its response is read."""

    def request(
        self, messages: Sequence[Json], tools: Sequence[ToolSchema], max_tokens: int, seed: int
    ) -> Json:
        """Return the fields in which the APIs differ."""

    def send(self, client: openai.OpenAI, request: Json, extra: Json) -> object:
        """Make the request, with the user's `extra` fields."""

    def read(self, response: Json) -> Answer | None:
        """Return the reply, or None if the response is a failure."""


class ChatCompletions:
    """The `Api` that nearly every server has."""

    def request(
        self, messages: Sequence[Json], tools: Sequence[ToolSchema], max_tokens: int, seed: int
    ) -> Json:
        """The limit goes by its old name, since Ollama ignores the new one."""
        return {
            "messages": list(map(_without_items, messages)),
            "tools": as_functions(tools),
            "max_tokens": max_tokens,
            "seed": seed,
        }

    def send(self, client: openai.OpenAI, request: Json, extra: Json) -> object:
        """Post to `/chat/completions`."""
        return client.chat.completions.create(**request, extra_body=extra)

    def read(self, response: Json) -> Answer | None:
        """Read the first choice."""
        choice = (response.get("choices") or [{}])[0]
        if "message" not in choice or choice.get("finish_reason") == "error":
            return None
        usage = _tokens(response, "prompt_tokens", "completion_tokens")
        return Answer(choice["message"], choice.get("finish_reason") == "length", usage)


class Responses:
    """The `Api` that OpenAI's reasoning models need for tools. The server keeps no state."""

    def request(
        self, messages: Sequence[Json], tools: Sequence[ToolSchema], max_tokens: int, seed: int
    ) -> Json:
        """It takes no seed."""
        return {
            "input": [item for message in messages for item in _items(message)],
            # A strict schema can have no optional argument.
            "tools": [{"type": "function", **tool, "strict": False} for tool in tools],
            "max_output_tokens": max(max_tokens, _FEWEST_OUTPUT_TOKENS),
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def send(self, client: openai.OpenAI, request: Json, extra: Json) -> object:
        """Post to `/responses`. Two fields have other names here, and either name will do."""
        extra = dict(extra)
        for old, table, new in (
            ("reasoning_effort", "reasoning", "effort"),
            ("verbosity", "text", "verbosity"),
        ):
            if old in extra:
                extra[table] = {new: extra.pop(old)} | extra.get(table, {})
        return client.responses.create(**request, extra_body=extra)

    def read(self, response: Json) -> Answer | None:
        """Gather the output items into one message."""
        if response.get("status") not in {"completed", "incomplete"}:
            return None
        items = response.get("output", [])
        calls = [
            {
                "id": item.get("call_id"),
                "type": "function",
                "function": {"name": item.get("name"), "arguments": item.get("arguments")},
            }
            for item in items
            if item.get("type") == "function_call"
        ]
        thinking = _text(items, "reasoning", "content") or _text(items, "reasoning", "summary")
        message = {"role": "assistant", "content": _text(items, "message", "content"), ITEMS: items}
        message |= {"reasoning": thinking} if thinking else {}
        message |= {"tool_calls": calls} if calls else {}
        cut_off = response.get("incomplete_details", {}).get("reason") == "max_output_tokens"
        return Answer(message, cut_off, _tokens(response, "input_tokens", "output_tokens"))


APIS: dict[str, Api] = {"chat": ChatCompletions(), "responses": Responses()}


def _without_items(message: Json) -> Json:
    """A run may change its API on a resume, and a strict server refuses keys it does not know."""
    unknown = {ITEMS, "reasoning"} if ITEMS in message else ()
    return {key: value for key, value in message.items() if key not in unknown}


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        call, output = message["tool_call_id"], message["content"]
        yield {"type": "function_call_output", "call_id": call, "output": output}
        return
    calls = (
        {"type": "function_call", "call_id": call["id"]}
        | {key: call["function"].get(key) for key in ("name", "arguments")}
        for call in message.get("tool_calls", ())
    )
    items = list(message.get(ITEMS, ()))
    # A reply may be cut off as it thinks, and reasoning that leads to nothing is refused.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    if not items and message.get("content"):
        yield {"role": message["role"], "content": message["content"]}
    for item in items:
        # The message's own calls are the mended ones.
        yield item | next(calls) if item.get("type") == "function_call" else item
    yield from calls


def _text(items: list[Json], kind: str, key: str) -> str:
    parts = (part for item in items if item.get("type") == kind for part in item.get(key, ()))
    return "\n".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _tokens(response: Json, prompt: str, reply: str) -> Tokens | None:
    usage = response.get("usage", {})
    if not (prefill := usage.get(prompt)):
        return None
    # Some servers count thinking in the total alone.
    sampled = max(usage.get(reply, 0), usage.get("total_tokens", 0) - prefill)
    cached = min(prefill, usage.get(f"{prompt}_details", {}).get("cached_tokens", 0))
    return Tokens(prefill=prefill, cached=cached, sampled=sampled)
