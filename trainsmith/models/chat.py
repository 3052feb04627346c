"""Turns messages into tokens and back, through a model's own chat template.

A conversation is rendered once and then only appended to. Rendering history again can change
its tokens, and the trainer would then score tokens that the sampler never produced.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

from jinja2 import TemplateError

from trainsmith.models import tool_calls
from trainsmith.models.tool_calls import OPEN, THINK_END, Reply, ToolCall
from trainsmith.models.tool_template import with_prefill, with_standard_tools, with_tools

Message = dict[str, str]
ToolSchema = dict[str, Any]

# Part of the key of cached scores. Raise it when a prompt's tokens or the stop tokens change.
VERSION = 1

_MARKER = "TRAINSMITHPREVIOUSTURN"
_QUESTION = {"role": "user", "content": "."}
_ANSWER = {"role": "assistant", "content": _MARKER}
# Qwen's second stop token, at which prime-rl and llama.cpp stop too.
_END_OF_TEXT = "<|endoftext|>"
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


class Chat(Protocol):
    """A model's chat format: how messages become tokens, and sampled tokens a reply."""

    @property
    def stop_tokens(self) -> frozenset[int]:
        """The tokens that end a reply."""

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[int]:
        """The tokens that open a conversation and ask for the first reply."""

    def continuation(self, sampled: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """The tokens to append after `sampled` that add `messages` and ask for the next reply."""

    def text(self, tokens: Sequence[int]) -> str:
        """The sampled tokens as text, without their stop token."""

    def parse(self, tokens: Sequence[int]) -> Reply:
        """The sampled tokens as prose, thinking and tool calls."""


class ChatFormat:
    """A `Chat` that uses the tokenizer's own template.

    `show_examples` adds example calls to the prompt, if that template has no tools of its own.
    """

    def __init__(self, tokenizer: Any, show_examples: bool = True) -> None:
        self._tokenizer, self._show_examples = tokenizer, show_examples
        own = tokenizer.get_chat_template(tools=[]) if tokenizer.chat_template else _PLAIN_TEMPLATE
        self.template = with_standard_tools(with_tools(own))
        self._keep_prefill()
        # Short tool results repeat a great deal within a batch of rollouts.
        self._after_turn = lru_cache(maxsize=4096)(self._render_after_turn)
        # The members of a group ask for the same prompt, one after another.
        self._opening = lru_cache(maxsize=1)(self._render_opening)
        closing = self._after_turn((("user", "."),))[0]
        ends = {tokenizer.eos_token_id} | ({closing} & set(tokenizer.added_tokens_decoder))
        self._end_of_turn = closing if closing in ends else tokenizer.eos_token_id
        ends.add(tokenizer.added_tokens_encoder.get(_END_OF_TEXT))
        self.stop_tokens: frozenset[int] = frozenset(ends - {None})

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[int]:
        """The tokens that open a conversation and ask for the first reply."""
        return list(self._opening(json.dumps([list(messages), list(tools)], ensure_ascii=False)))

    def continuation(self, sampled: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """The tokens to append after `sampled` that add `messages` and ask for the next reply."""
        tokens = self._after_turn(tuple((m["role"], m["content"]) for m in messages))
        already_closed = bool(sampled) and {sampled[-1], tokens[0]} <= self.stop_tokens
        return list(tokens[1:] if already_closed else tokens)

    def reply(self, content: str, calls: Sequence[ToolCall] = ()) -> list[int]:
        """The tokens that a model would sample to say this and stop."""
        return [*self._encode(self._written(content, calls)), self._end_of_turn]

    def restated(self, message: Message) -> Message:
        """The message, with any calls in its text laid out as this model's template writes them."""
        if message["role"] != "assistant" or OPEN not in message["content"]:
            return message
        said = tool_calls.parse_reply(message["content"])
        if not said.calls or said.calls != said.attempts or said.thinking:
            return message
        return message | {"content": self._written(said.content, said.calls)}

    def text(self, tokens: Sequence[int]) -> str:
        """The sampled tokens as text, without their stop token."""
        if tokens and tokens[-1] in self.stop_tokens:
            tokens = tokens[:-1]
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def parse(self, tokens: Sequence[int]) -> Reply:
        """The sampled tokens as prose, thinking and tool calls."""
        return tool_calls.parse_reply(self.text(tokens))

    def _keep_prefill(self) -> None:
        """An empty thought that opens each reply stays in the history, as it does in training."""
        asked = self._render([_QUESTION], [])
        earlier = self._render([_QUESTION, _ANSWER, _QUESTION], []).partition(_MARKER)[0]
        header = earlier.removeprefix(self._render([_QUESTION], [], asking=False))
        prefill = asked.removeprefix(earlier)
        if header and asked.startswith(earlier) and THINK_END in prefill:
            self.template = with_prefill(self.template, header, prefill)

    def _render_opening(self, messages_and_tools: str) -> tuple[int, ...]:
        messages, tools = json.loads(messages_and_tools)
        return tuple(self._encode(self._render(list(map(self.restated, messages)), tools)))

    def _render_after_turn(self, messages: tuple[tuple[str, str], ...]) -> tuple[int, ...]:
        told = (self.restated({"role": role, "content": text}) for role, text in messages)
        text = self._render([_QUESTION, _ANSWER, *told], [])
        return tuple(self._encode(text.partition(_MARKER)[2]))

    def _written(self, content: str, calls: Sequence[ToolCall]) -> str:
        written = self._render_calls(calls) if calls else ""
        return _encodable(content + written if content else written.lstrip())

    def _render_calls(self, calls: Sequence[ToolCall]) -> str:
        """As the model's template writes them, since servers parse a reply by that."""

        def after(**more: Any) -> str:
            return self._render([_QUESTION, _ANSWER | more], []).partition(_MARKER)[2]

        written = after(tool_calls=as_functions([vars(call) for call in calls]))
        return written.removesuffix(after()) or "".join(map(str, calls))

    def _render(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema], asking: bool = True
    ) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages),
                tools=as_functions(tools) or None,
                chat_template=self.template,
                show_examples=self._show_examples,
                add_generation_prompt=asking,
                enable_thinking=False,
                tokenize=False,
            )
        except (TemplateError, RecursionError) as error:
            raise ValueError(f"the model's chat template refuses these messages: {error}") from None
        return str(text)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(_encodable(text), add_special_tokens=False))


def _encodable(text: str) -> str:
    """A lone surrogate is legal in JSON and in Python, but a tokenizer raises on one."""
    return text.encode(errors="replace").decode()


def as_functions(tools: Sequence[ToolSchema]) -> list[Any]:
    """Tools or calls in OpenAI's wrapping, which chat templates expect."""
    return [{"type": "function", "function": tool} for tool in tools]
