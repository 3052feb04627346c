"""The rows of supervised training: JSON Lines of chat `messages`, with optional `tools`.

They are data, and are read outside the sandbox, so every part of them is validated.
"""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from trainsmith.errors import JobFault
from trainsmith.jobs.environment import JsonObject, Text
from trainsmith.models.tool_calls import ToolCall, parse_reply
from trainsmith.sandbox.folders import CONFIG
from trainsmith.tasks import Item, Step
from trainsmith.types import Frozen, JobFiles


def _unwrapped(value: Any) -> Any:
    """OpenAI's form puts a tool or a call under `function`."""
    return value.get("function", value) if isinstance(value, dict) else value


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("nested too deeply") from None


class RowCall(Frozen):
    """A call that an assistant's message makes."""

    name: Text
    arguments: Annotated[JsonObject, BeforeValidator(_decoded)] = {}


class RowTool(Frozen):
    """A tool that a row offers."""

    name: Text
    description: Text | None = None
    parameters: JsonObject = {}


class RowMessage(Frozen):
    """One message of a row."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[Text, BeforeValidator(lambda text: "" if text is None else text)] = ""
    tool_calls: list[Annotated[RowCall, BeforeValidator(_unwrapped)]] | None = None


class ChatRow(Frozen):
    """One conversation. The model is trained on its assistant's messages."""

    messages: list[RowMessage] = Field(min_length=2)
    tools: list[Annotated[RowTool, BeforeValidator(_unwrapped)]] | None = None

    @property
    def opening(self) -> int:
        """How many messages come before the user's first. A greeting there is not trained on."""
        return next((n for n, message in enumerate(self.messages) if message.role == "user"), 0)

    @model_validator(mode="after")
    def _has_a_reply(self) -> Self:
        if self.messages[self.opening].role == "assistant" or self.messages[-1].role != "assistant":
            raise ValueError("the messages must hold a prompt, and end with the assistant's")
        return self


def read_rows(files: JobFiles, names: Sequence[str], max_rows: int) -> list[ChatRow]:
    """The rows of the named files. Raises JobFault at the first that is not sound."""
    rows: list[ChatRow] = []
    for name in dict.fromkeys(names):
        if name not in files:
            raise JobFault("missing_file", f"data.name: the job has no {name[:120]}.", CONFIG)
        lines = [(n, line) for n, line in enumerate(files[name].split("\n"), 1) if line.strip()]
        if not 0 < len(lines) <= max_rows:
            message = f"it has {len(lines)} rows; it needs 1 to {max_rows}."
            raise JobFault("bad_dataset", message, name)
        for number, line in lines:
            try:
                rows.append(ChatRow.model_validate_json(line.encode(errors="replace")))
            except ValidationError as error:
                first = error.errors()[0]
                place = "".join(f"{part}: " for part in first["loc"])[:100]
                why = first["msg"].removeprefix("Value error, ")
                raise JobFault("bad_dataset", f"{place}{why}.", name, number) from None
    return rows


def row_line(
    item: Item, reply: str, tools: Sequence[dict[str, Any]] = (), steps: Sequence[Step] = ()
) -> str:
    """An item as a row, with any calls that lead to its reply. `answers` are for a reward."""
    messages = item.messages
    for name, arguments, result in steps:
        messages += [_said("", [ToolCall(name, arguments)]), {"role": "tool", "content": result}]
    parsed = parse_reply(reply)
    messages.append(_said(parsed.content, parsed.calls) if parsed.calls else _said(reply, []))
    offered = [{"type": "function", "function": tool} for tool in item.tools or tools]
    row = {"messages": messages, **({"tools": offered} if offered else {}), "answers": item.answers}
    return json.dumps(row, ensure_ascii=False) + "\n"


def _said(content: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    made = [{"type": "function", "function": vars(call)} for call in calls]
    return {"role": "assistant", "content": content, **({"tool_calls": made} if made else {})}
