"""Qwen's chat formats. `renderers` lays out the turns; the text within them stays exact.

Left to itself the library trims a tool's reply, normalises its Unicode, and turns a quoted
`<|im_end|>` into the real token. So it is given placeholders, and the text goes in afterwards.

The XML calls have no escape. A value that spells out the whole end of its own call has the very
tokens of a shorter file, so no parser can tell the two apart.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from renderers import config_from_name, create_renderer
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from trainsmith.errors import UsageError
from trainsmith.models.chat import Message, ToolSchema, as_functions
from trainsmith.models.loading import load_tokenizer
from trainsmith.models.tool_calls import (
    CLOSE,
    OPEN,
    THINK,
    THINK_END,
    MalformedCall,
    Reply,
    ToolCall,
    parse_reply,
)

_PLACEHOLDER = "TRAINSMITHTEXT{}X"
_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}
# No UTF-8 text has this byte, so a file that holds it is refused.
_NOT_TEXT = b"\xff"

# The XML form of a tool call.
SHAPE = f"{OPEN}\n<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n{CLOSE}"
_VALUE_OPEN, _VALUE_CLOSE = "<parameter=", "</parameter>"
# Elsewhere the tag is only being talked about.
_OPENING = re.compile(rf"^{OPEN}|{OPEN}(?=\s*<function=)", re.MULTILINE)
_FUNCTION = re.compile(r"\s*<function=([^<>\n]+)>")
_PARAMETER = re.compile(rf"\s*{_VALUE_OPEN}([^<>\n]+)>")
_END = re.compile(rf"\s*</function>\s*{CLOSE}")
_NO_ESCAPE = (
    f"each {_VALUE_OPEN}KEY> needs one {_VALUE_CLOSE}, and a value cannot hold either tag "
    '(in code, build it as "<" + "/parameter>")'
)


class QwenChat:
    """A `Chat` in the format of Qwen3, Qwen3.5 or Qwen3.6."""

    def __init__(self, tokenizer: Any, name: str, thinking: bool) -> None:
        settings = {"enable_thinking": thinking, "thinking_retention": "all"}
        if name == "qwen3.6":
            settings["preserve_thinking"] = True
        self._renderer = create_renderer(tokenizer, type(config_from_name(name))(**settings))
        self._xml = name != "qwen3"
        self._markup = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items()}
        self._plain = Tokenizer(tokenizer.backend_tokenizer.model)
        self._plain.pre_tokenizer = tokenizer.backend_tokenizer.pre_tokenizer
        self._think, self._think_end, self._call, self._turn_end = tokenizer.convert_tokens_to_ids(
            [THINK, THINK_END, OPEN, "<|im_end|>"]
        )
        self.stop_tokens = frozenset(self._renderer.get_stop_token_ids())
        self._any_prompt = self.prompt([{"role": "user", "content": "."}], [])
        self._opens_thinking = self._is_thinking(self._any_prompt)

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[int]:
        """The tokens that open a conversation and ask for the first reply."""
        layout = self._renderer.render_ids(
            _placeholders(messages), tools=as_functions(tools), add_generation_prompt=True
        )
        return self._fill(layout, messages)

    def continuation(self, sampled: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """The tokens to append after `sampled` that add `messages` and ask for the next reply."""
        # The library will not extend every reply that a model can give, so it is shown a tidy one.
        tidy = [self._think_end, self._turn_end]
        bridged = self._renderer.bridge_to_next_turn(
            self._any_prompt, tidy, _placeholders(messages)
        )
        told = self._fill(bridged.token_ids[len(self._any_prompt) + len(tidy) :], messages)
        if sampled[-1] in self.stop_tokens:
            return told
        return (tidy if self._is_thinking(sampled) else [self._turn_end]) + told

    def text(self, tokens: Sequence[int]) -> str:
        """The sampled tokens as text, with any opening of thinking that the prompt held."""
        opening = f"{THINK}\n" if self._opens_thinking else ""
        return opening + self._decode(self._unclosed(tokens))

    def parse(self, tokens: Sequence[int]) -> Reply:
        """The sampled tokens as prose, thinking and tool calls."""
        said = self._unclosed(tokens)
        end = self._end_of_thinking(said, cut_off=len(said) == len(tokens))
        thinking = self._decode(said[:end]).strip().removeprefix(THINK).removesuffix(THINK_END)
        rest = self._decode(said[end:])
        return replace(
            parse_calls(rest) if self._xml else parse_reply(rest), thinking=thinking.strip()
        )

    def _unclosed(self, tokens: Sequence[int]) -> Sequence[int]:
        return tokens[:-1] if tokens and tokens[-1] in self.stop_tokens else tokens

    def _end_of_thinking(self, said: Sequence[int], cut_off: bool) -> int:
        """By token and layout, since an agent that trains Qwen models writes about these tags."""
        if not (self._opens_thinking or self._decode(said[:3]).lstrip().startswith(THINK)):
            return 0
        ends = [at for at, token in enumerate(said) if token == self._think_end]
        for at in ends:
            if self._decode(said[at + 1 : at + 2]).startswith("\n"):
                return at + 1
        # Calls in thinking that was cut off are drafts. Otherwise the model only skipped a tag.
        calls = [at for at, token in enumerate(said) if token == self._call]
        return len(said) if cut_off else min([at + 1 for at in ends[:1]] + calls[:1] + [len(said)])

    def _is_thinking(self, tokens: Sequence[int]) -> bool:
        bounds = {self._think, self._think_end, *self.stop_tokens}
        last = next((token for token in reversed(tokens) if token in bounds), None)
        return bool(last == self._think)

    def _fill(self, layout: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """Whole stretches are encoded again, so ordinary text gets the library's own tokens."""
        tokens: list[int] = []
        for is_markup, stretch in groupby(layout, self._markup.__contains__):
            if is_markup:
                tokens += stretch
                continue
            text = re.sub(
                _PLACEHOLDER.format(r"(\d+)"),
                lambda found: messages[int(found[1])]["content"],
                self._decode(list(stretch)),
            )
            tokens += self._plain.encode(text.encode(errors="replace").decode()).ids
        return tokens

    def _decode(self, tokens: Sequence[int]) -> str:
        """Bytes that are not UTF-8 become lone surrogates, where a tokenizer would hide them."""
        return b"".join(map(self._bytes, tokens)).decode(errors="surrogateescape")

    def _bytes(self, token: int) -> bytes:
        if token in self._markup:
            return str(self._markup[token]).encode()
        # A model's output layer is padded beyond its vocabulary.
        letters = self._plain.id_to_token(token)
        return _NOT_TEXT if letters is None else bytes(_BYTES[letter] for letter in letters)


def _placeholders(messages: Sequence[Message]) -> list[Message]:
    return [
        {"role": message["role"], "content": _PLACEHOLDER.format(number)}
        for number, message in enumerate(messages)
    ]


@cache
def load_qwen_chat(tokenizer: str, name: str, thinking: bool) -> QwenChat:
    """The Qwen format called `name`, on the named tokenizer."""
    try:
        return QwenChat(load_tokenizer(tokenizer), name, thinking)
    except AssertionError as error:
        raise UsageError(f"agent.chat_format: {tokenizer} cannot write {name}: {error}") from None


def parse_calls(text: str) -> Reply:
    """Read the XML tool calls of Qwen3.5 and Qwen3.6, without changing a byte of any argument.

    The libraries' parsers trim each value and guess its type, which ruins a file. Here a value is
    text, less the one line break that the format puts on each side of it.

    One faulty call voids them all, since a tag inside a value may have ended another early. The
    exception is a last call that was never closed, as when a reply is cut off.
    """
    prose: list[str] = []
    attempts: list[ToolCall | MalformedCall] = []
    at = 0
    while True:
        opening = _OPENING.search(text, at)
        prose.append(text[at : opening.start() if opening else None])
        if _VALUE_CLOSE in prose[-1]:
            return _void(f"{_VALUE_CLOSE} stands outside any {OPEN}; {_NO_ESCAPE}")
        if not opening:
            break
        try:
            call, at = _parse_call(text, opening.end())
            attempts.append(call)
        except ValueError as error:
            if CLOSE in text[opening.end() :]:
                return _void(str(error))
            attempts.append(MalformedCall(f"the last call has no {CLOSE}", SHAPE))
            break
    return Reply("".join(prose).strip(), attempts)


def _void(reason: str) -> Reply:
    return Reply("", [MalformedCall(f"no call of this turn was run: {reason}", SHAPE)])


def _parse_call(text: str, at: int) -> tuple[ToolCall, int]:
    function = _FUNCTION.match(text, at)
    if not function:
        raise ValueError(f"<function=NAME> must follow {OPEN}")
    arguments: dict[str, str] = {}
    at = function.end()
    while parameter := _PARAMETER.match(text, at):
        name, end = parameter[1].strip(), text.find(_VALUE_CLOSE, parameter.end())
        value = text[parameter.end() : end]
        if end < 0 or _VALUE_OPEN in value:
            raise ValueError(_NO_ESCAPE)
        if name in arguments:
            raise ValueError(f"{name[:40]!r} is given twice; {_NO_ESCAPE}")
        arguments[name] = value.removeprefix("\n").removesuffix("\n")
        at = end + len(_VALUE_CLOSE)
    closing = _END.match(text, at)
    if not closing:
        raise ValueError(f"</function> and {CLOSE} must follow the last value; {_NO_ESCAPE}")
    return ToolCall(function[1].strip(), arguments), closing.end()
