"""The XML tool calls of Qwen3.5 and Qwen3.6, read without changing a byte of any argument.

The libraries' parsers trim each value and guess its type, which ruins a file. Here a value is
text, less the one line break that the format puts on each side of it.
"""

import re

from trainsmith.models.tool_calls import CLOSE, OPEN, MalformedCall, Reply, ToolCall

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


def parse_calls(text: str) -> Reply:
    """One faulty call voids them all, since a tag inside a value may have ended another early.

    The exception is a last call that was never closed, as when a reply is cut off.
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
