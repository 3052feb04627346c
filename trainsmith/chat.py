"""Turns messages into tokens and back, through a model's own chat template.

A conversation is rendered once and then only appended to. Rendering history again can change
its tokens, and the trainer would then score tokens that the sampler never produced.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

from jinja2 import TemplateError

from trainsmith import tool_calls
from trainsmith.tool_calls import Reply, ToolCall
from trainsmith.tool_template import with_tools

Message = dict[str, str]
ToolSchema = dict[str, Any]

_MARKER = "TRAINSMITHPREVIOUSTURN"
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


class Chat(Protocol):
    @property
    def stop_tokens(self) -> frozenset[int]: ...

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[int]:
        """The tokens that open a conversation and ask for the first reply."""

    def continuation(self, sampled: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """The tokens to append after `sampled` that add `messages` and ask for the next reply."""

    def text(self, tokens: Sequence[int]) -> str: ...

    def parse(self, tokens: Sequence[int]) -> Reply: ...


class ChatFormat:
    """`show_examples` matters only if the model's own template has no tools."""

    def __init__(self, tokenizer: Any, show_examples: bool = True) -> None:
        self._tokenizer, self._show_examples = tokenizer, show_examples
        self.template = with_tools(
            tokenizer.get_chat_template(tools=[]) if tokenizer.chat_template else _PLAIN_TEMPLATE
        )
        # Short tool results repeat a great deal within a batch of rollouts.
        self._after_turn = lru_cache(maxsize=4096)(self._render_after_turn)
        # The members of a group ask for the same prompt, one after another.
        self._opening = lru_cache(maxsize=1)(self._render_opening)
        closing = self._after_turn((("user", "."),))[0]
        ends = {tokenizer.eos_token_id} | ({closing} & set(tokenizer.added_tokens_decoder))
        self.stop_tokens: frozenset[int] = frozenset(ends - {None})
        self._end_of_turn = closing if closing in ends else tokenizer.eos_token_id

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[int]:
        return list(self._opening(json.dumps([list(messages), list(tools)], ensure_ascii=False)))

    def continuation(self, sampled: Sequence[int], messages: Sequence[Message]) -> list[int]:
        tokens = self._after_turn(tuple((m["role"], m["content"]) for m in messages))
        already_closed = bool(sampled) and sampled[-1] == tokens[0] in self.stop_tokens
        return list(tokens[1:] if already_closed else tokens)

    def reply(self, content: str, calls: Sequence[ToolCall] = ()) -> list[int]:
        """The tokens that a model would sample to say this and stop."""
        written = self._render_calls(calls) if calls else ""
        return [
            *self._encode(content + written if content else written.lstrip()),
            self._end_of_turn,
        ]

    def text(self, tokens: Sequence[int]) -> str:
        if tokens and tokens[-1] in self.stop_tokens:
            tokens = tokens[:-1]
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def parse(self, tokens: Sequence[int]) -> Reply:
        return tool_calls.parse_reply(self.text(tokens))

    def _render_opening(self, messages_and_tools: str) -> tuple[int, ...]:
        return tuple(self._encode(self._render(*json.loads(messages_and_tools))))

    def _render_after_turn(self, messages: tuple[tuple[str, str], ...]) -> tuple[int, ...]:
        history = (("user", "."), ("assistant", _MARKER), *messages)
        text = self._render([{"role": role, "content": text} for role, text in history], [])
        return tuple(self._encode(text.partition(_MARKER)[2]))

    def _render_calls(self, calls: Sequence[ToolCall]) -> str:
        """As the model's template writes them, since servers parse a reply by that."""

        def after(**more: Any) -> str:
            turns = [{"role": "user", "content": "."}, {"role": "assistant", "content": _MARKER}]
            return self._render([turns[0], turns[1] | more], []).partition(_MARKER)[2]

        written = after(tool_calls=as_functions([vars(call) for call in calls]))
        return written.removesuffix(after()) or "".join(map(str, calls))

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages),
                tools=as_functions(tools) or None,
                chat_template=self.template,
                show_examples=self._show_examples,
                add_generation_prompt=True,
                enable_thinking=False,
                tokenize=False,
            )
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses these messages: {error}") from None
        return str(text)

    def _encode(self, text: str) -> list[int]:
        # A lone surrogate is legal in JSON and in Python, but the tokenizer raises on one.
        text = text.encode(errors="replace").decode()
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def as_functions(tools: Sequence[ToolSchema]) -> list[Any]:
    return [{"type": "function", "function": tool} for tool in tools]
