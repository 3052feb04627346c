"""Turns a row's cells into an item, whichever of the common shapes the data has."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

from trainsmith.models.tool_calls import OPEN, parse_reply
from trainsmith.tasks import Item
from trainsmith.tasks.data.reading.chats import (
    Message,
    read_calls,
    read_chat,
    read_tools,
    split_reply,
)
from trainsmith.tasks.data.reading.columns import Columns, Layout, fold
from trainsmith.tasks.data.reading.rows import BadFile, BadRow, Row, cell_text, json_text, parsed
from trainsmith.tasks.scorers.structured import is_structure

PLAIN = "questions and answers"
# Naming one of these scorers says that odd answers are meant as they stand.
AS_WRITTEN = ("label", "text", "exact", "ending")

_WORKED = re.compile(r"(?<!#)####[ \t]*([-+\u2212]?[$€£]?\.?\d[\d,./]*%?)\Z")
_COMMA_NUMBER = re.compile(r"(?<![\d,.])\d+(?:\.\d{3})*,\d+(?!,?\d)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[. ]\d{3})+(?:,\d+)?")
_FENCED = re.compile(r"```(?:json)?\n(.+)\n```", re.DOTALL | re.I)
# Under other names, such as `labels` or `output`, a list may well be one answer.
_ALTERNATIVES = re.compile(r"answer|alias|accept|target|reference|gold|truth")
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0)?")
# The ways in which an answer may name an option.
_LABEL, _TEXT = "a letter", "an option's text"
_FROM_0, _FROM_1 = "an index from 0", "an index from 1"


@dataclass(frozen=True)
class Shape:
    """How to read the rows of one file. `naming` is how its answers name an option."""

    layout: Layout
    delimiter: str | None
    columns: Columns
    naming: str | None

    def read(self, row: Row) -> tuple[Item, str]:
        """The row's item, and its shape in a few words. Raises BadRow."""
        layout, cells = self.layout, row.cells
        chat, kind = _prompt(layout, cells)
        chat, reply = split_reply(chat)
        answer = cells.get(layout.answer)
        if layout.answer in layout.question:
            if kind != "chat":
                raise BadRow("has no chat messages, so its question cannot be its answer too")
            answer = reply
        elif reply:
            raise BadRow("has an answer both in its messages and in a column")
        elif replies := read_chat(answer):
            chat, answer = split_reply([*chat, *replies])
        if system := layout.system and cell_text(cells.get(layout.system), "system prompt"):
            chat = [{"role": "system", "content": system}, *chat]
        if not (question := chat[-1]["content"]):
            raise BadRow("has no question")
        tools = read_tools(cells.get(layout.tools)) if layout.tools else ()
        item = Item(question, "", context=tuple(chat[:-1]), tools=tools)

        if layout.options:
            item, special = self._with_options(item, cells), "multiple choice"
        else:
            item, special = self._with_answer(item, answer, row.place)
        if not item.answer:
            raise BadRow("has no answer")
        return item, special or kind

    def _with_options(self, item: Item, cells: Mapping[str, Any]) -> Item:
        options, labels = _options(self.layout, cells)
        if not (answer := cell_text(cells.get(self.layout.answer), "answer")):
            return item
        at = _namings(answer, options, labels).get(self.naming or "")
        if at is None:
            how = f" as {self.naming}" if self.naming else ""
            raise BadRow(f"has the answer {answer[:40]!r}, which names no option{how}")
        lines = [f"{mark}) {text}" for mark, text in zip(ascii_uppercase, options, strict=False)]
        return replace(
            item, question="\n".join([item.question, *lines]), answer=ascii_uppercase[at]
        )

    def _with_answer(self, item: Item, cell: Any, place: str) -> tuple[Item, str]:
        value = parsed(cell)
        if item.tools and isinstance(value, list | dict):
            calls, accepted = read_calls(value, item.tools)
            return _with_calls(item, calls, accepted), "function calls"
        if isinstance(value, dict) and set(value) == {"text", "answer_start"}:  # SQuAD
            cell = value = value["text"]
        if isinstance(value, list) and self._are_alternatives(value, cell is not value, place):
            texts = dict.fromkeys(cell_text(part, "answer") for part in value)
            first, *others = [text for text in texts if text] or [""]
            kind = "several accepted answers" if others else ""
            return replace(item, answer=first, accepted=tuple(others)), kind
        if isinstance(cell, str) and self.columns.match in AS_WRITTEN and not is_structure(cell):
            value = cell
        if isinstance(value, dict | list):
            text = cell_text(json_text(value, "answer"), "answer")
            return replace(item, answer=text), "JSON answers"
        text = cell_text(cell, "answer")
        if text.startswith(OPEN):
            return _with_calls(item, text, ()), "function calls"
        if (fenced := _FENCED.fullmatch(text)) and is_structure(fenced[1]):
            return replace(item, answer=fenced[1].strip(), reply=text), "JSON answers"
        if worked := _WORKED.search(text):
            final = self._with_point(worked[1].rstrip(".,"), place)
            return replace(item, answer=final, reply=text), "worked solutions"
        return replace(item, answer=self._with_point(text, place)), ""

    def _are_alternatives(self, parts: list[Any], typed: bool, place: str) -> bool:
        """Whether each part is a right answer. A `typed` list stood in its cell as text."""
        name, match = fold(self.layout.answer), self.columns.match
        if match == "json" or any(isinstance(part, list | dict) for part in parts):
            return False
        if typed:
            return name.endswith(("answers", "aliases"))
        if len(parts) > 1 and not match and not _ALTERNATIVES.search(name):
            raise BadFile(
                f"{place}: {self.layout.answer[:60]!r} holds a list. Pass --match json if the "
                "whole list is the answer, or --match label, number or text if any one entry is "
                "right (match in the TOML file)"
            )
        return True

    def _with_point(self, answer: str, place: str) -> str:
        decimal_comma = self.columns.decimal_comma
        # Other formats have typed numbers, in which 1.234 is no thousand.
        if decimal_comma and (self.delimiter or "," in answer) and _GROUPED.fullmatch(answer):
            answer = answer.replace(".", "").replace(" ", "")
        if not _COMMA_NUMBER.search(answer):
            return answer
        if decimal_comma is None and self.delimiter not in (None, ","):
            raise BadFile(
                f"{place}: the answer {answer[:60]!r} may have a decimal comma. Pass "
                "--decimal-comma yes to read it with a point, or no to keep it as it is "
                "(decimal_comma = true or false in the TOML file)"
            )
        if not decimal_comma:
            return answer
        return _COMMA_NUMBER.sub(lambda found: found[0].replace(".", "").replace(",", "."), answer)


def option_naming(layout: Layout, rows: Sequence[Row]) -> str | None:
    """How a file's answers name an option. One row cannot tell: `1` has three meanings."""
    readings = []
    for row in rows if layout.options else ():
        with suppress(BadRow):
            answer = cell_text(row.cells.get(layout.answer), "answer")
            if namings := _namings(answer, *_options(layout, row.cells)):
                readings.append((row.place, answer, namings))
    if not readings:
        return None
    misses = {
        naming: sum(naming not in namings for _, _, namings in readings)
        for naming in (_LABEL, _TEXT, _FROM_0, _FROM_1)
    }
    best = min(misses, key=misses.__getitem__)
    # A few mistyped rows must not decide what all the others mean.
    rivals = [naming for naming in misses if misses[naming] <= 3 * misses[best]]
    for place, answer, namings in readings:
        for rival in rivals:
            if best in namings and namings.get(rival, namings[best]) != namings[best]:
                raise BadFile(
                    f"{place}: the answer {answer[:40]!r} may be {best} or {rival}, and the other "
                    "rows do not tell. Write each answer as its option's letter, such as (B)"
                )
    return best


def _prompt(layout: Layout, cells: Mapping[str, Any]) -> tuple[Sequence[Message], str]:
    def text(name: str) -> str:
        cell = cells.get(name)
        noun = "question" if len(layout.question) == 1 else name
        if isinstance(cell, list | dict):
            cell = json_text(cell, noun) if cell else None
        return cell_text(cell, noun)

    first, kind = layout.question[0], PLAIN
    if len(layout.question) > 1:
        lines = [f"{name}: {value}" for name in layout.question if (value := text(name))]
        question = "\n".join(lines)
    elif chat := read_chat(cells.get(first)):
        return chat, "chat"
    elif layout.input:
        question = text(first) and f"{text(first)}\n\n{text(layout.input)}".rstrip()
        kind = "instructions with inputs"
    else:
        question = text(first)
    if not question:
        raise BadRow("has no question")
    return [{"role": "user", "content": question}], kind


def _with_calls(item: Item, calls: str, accepted: tuple[str, ...]) -> Item:
    offered = {tool["name"] for tool in item.tools}
    for call in parse_reply(calls).calls:
        if offered and call.name not in offered:
            raise BadRow(f"calls {call.name[:60]!r}, which is not among its tools")
    cell_text(calls, "answer")  # For its limit.
    return replace(item, answer=calls, accepted=accepted)


def _options(layout: Layout, cells: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """A row's options, and the labels that the file gives them, if any."""
    listed: Any = [cells.get(name) for name in layout.options]
    labels: Any = []
    if len(listed) == 1:
        listed = parsed(listed[0])
    if isinstance(listed, dict) and set(listed) == {"text", "label"}:
        listed, labels = listed["text"], listed["label"]
    elif isinstance(listed, dict):
        listed, labels = list(listed.values()), list(listed)
    if not isinstance(listed, list) or not isinstance(labels, list):
        raise BadRow("has no list of options")
    options = [cell_text(option, "option") for option in listed]
    while options and not options[-1]:
        options.pop()
    if not all(options):
        raise BadRow("has an empty option")
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise BadRow(f"needs 2 to {len(ascii_uppercase)} options, and has {len(options):,}")
    marked = [
        re.fullmatch(rf"\(?{mark}(?:\)\s*|[.:]\s+)(.+)", text, re.DOTALL)
        for mark, text in zip(ascii_uppercase, options, strict=False)
    ]
    if all(marked):
        options = [match[1] for match in marked if match]
    return options, [cell_text(label, "option") for label in labels]


def _namings(answer: str, options: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """The option that the answer names, in each way in which it names one."""
    found = {}
    if answer in labels:
        found[_LABEL] = labels.index(answer)
    elif letter := _LETTER.fullmatch(answer):
        found[_LABEL] = ascii_uppercase.index(letter[1].upper())
    elif index := _INDEX.fullmatch(answer):
        found = {_FROM_0: int(index[1]), _FROM_1: int(index[1]) - 1}
    folded = [option.casefold() for option in options]
    if answer in options:
        found[_TEXT] = options.index(answer)
    elif answer.casefold() in folded:
        found[_TEXT] = folded.index(answer.casefold())
    return {naming: at for naming, at in found.items() if 0 <= at < len(options)}
