"""Reads questions and answers from CSV or JSONL, as people and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainsmith.errors import UsageError
from trainsmith.tasks.copies import read_text

MAX_FILE_BYTES, MAX_QUESTIONS, MAX_CELL_LENGTH = 20_000_000, 100_000, 8000
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_COMMA_NUMBER = re.compile(r"(?<![\d,.])\d+(?:\.\d{3})*,\d+(?!,?\d)")

Pair = tuple[str, str]
# Where it stands, its question and its answer.
Row = tuple[str, str, str]


@dataclass(frozen=True)
class Columns:
    """Whether `3,5` is 3.5 in a file with semicolons is for the user to say."""

    question: str = "question"
    answer: str = "answer"
    decimal_comma: bool | None = None

    def among(self, names: Sequence[str]) -> tuple[int, int] | None:
        folded = [_name(name) for name in names]
        wanted = _name(self.question), _name(self.answer)
        for name in wanted:
            if folded.count(name) > 1 and set(wanted) <= set(folded):
                raise ValueError(f"two columns are named {name}; rename one")
        if set(wanted) <= set(folded):
            return folded.index(wanted[0]), folded.index(wanted[1])
        return None


def read_questions(path: Path, columns: Columns | None = None) -> list[Pair]:
    """In the file's order. A row that repeats another counts once."""
    text, columns = read_text(path, MAX_FILE_BYTES), columns or Columns()
    is_json = path.suffix.lower() in {".jsonl", ".ndjson", ".json"} or re.match(r"\s*\[?\s*{", text)
    found: dict[str, tuple[str, str]] = {}
    try:
        for place, *cells in (_json_rows if is_json else _csv_rows)(text, columns):
            question, answer = map(_tidy, cells)
            for noun, cell in (("question", question), ("answer", answer)):
                if not cell:
                    raise ValueError(f"{place} has no {noun}; fill it in or remove the row")
                if re.search("[\ud800-\udfff]", cell):
                    raise ValueError(f"{place}: the {noun} is not valid Unicode")
                if len(cell) > MAX_CELL_LENGTH:
                    raise ValueError(f"{place}: the {noun} is over {MAX_CELL_LENGTH:,} characters")
            known, first = found.setdefault(question, (answer, place))
            if known != answer:
                raise ValueError(f"{place} gives another answer to the question of {first}")
            if len(found) > MAX_QUESTIONS:
                raise ValueError(f"it has over {MAX_QUESTIONS:,} questions")
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return [(question, answer) for question, (answer, _) in found.items()]


def _csv_rows(text: str, columns: Columns) -> Iterator[Row]:
    lines = [f"{line}\n" for line in text.split("\n")]
    above, delimiter, header, places = _find_header(lines, columns)
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            place, line = f"line {line}", above + reader.line_num + 1
            # A blank row, the rule under a Markdown table's header, or the header again.
            blank = all(re.fullmatch(r"\s*(:?-{3,}:?)?\s*", cell) for cell in cells)
            if blank or list(map(_name, cells)) == list(map(_name, header)):
                continue
            if "".join(cells[width:]).strip():
                raise ValueError(
                    f"{place} has more cells than the header; put a cell that holds "
                    f"{delimiter!r} in double quotes"
                )
            question, answer = (cells[at] if at < len(cells) else "" for at in places)
            if "\n" in answer.strip() or _holds_rows(question, delimiter):
                raise ValueError(
                    f"{place} opens a double quote that takes in the next line too. Close it; or, "
                    "if that is meant, save the file as JSONL"
                )
            yield place, question, _decimal(answer, place, delimiter, columns)
    except csv.Error as error:
        raise ValueError(
            f"line {line} opens a double quote that does not close at the end of its cell "
            f"({error}); inside a quoted cell, write a double quote twice"
        ) from None


def _find_header(
    lines: Sequence[str], columns: Columns
) -> tuple[int, str, list[str], tuple[int, int]]:
    """The header shows the delimiter. Whatever stands above it is a title."""
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], 1):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            if places := columns.among(header):
                return number, delimiter, header, places
    first = next((line.strip() for line in lines if line.strip()), None)
    raise ValueError(
        f"no header names the columns {columns.question!r} and {columns.answer!r}. Add one, or set "
        f"question_column and answer_column. The file begins {first[:100]!r}"
        if first
        else "it is empty"
    )


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Prose has a space after each comma, and a row has none."""
    lines = [line for line in cell.split("\n")[:-1] if line.strip()]
    return bool(lines) and all(re.search(rf"\S{re.escape(delimiter)}\S", line) for line in lines)


def _decimal(answer: str, place: str, delimiter: str, columns: Columns) -> str:
    if not _COMMA_NUMBER.search(answer):
        return answer
    if columns.decimal_comma is None and delimiter != ",":
        raise ValueError(
            f"{place}: the answer {answer.strip()[:60]!r} may have a decimal comma. Set "
            "decimal_comma = true to read it with a point, or false to keep it as it is"
        )
    if not columns.decimal_comma:
        return answer
    return _COMMA_NUMBER.sub(lambda number: number[0].replace(".", "").replace(",", "."), answer)


def _json_rows(text: str, columns: Columns) -> Iterator[Row]:
    records: Iterator[tuple[str, Any]]
    if text.lstrip().startswith("["):
        records = ((f"entry {n}", entry) for n, entry in enumerate(_json(text, 0), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = ((f"line {n}", _json(line, n)) for n, line in lines if line.strip())
    for place, record in records:
        places = columns.among(list(record)) if isinstance(record, dict) else None
        if places is None:
            keys = f"{columns.question!r} and {columns.answer!r}"
            raise ValueError(
                f"{place} is not an object with {keys}; for other keys, set question_column and "
                "answer_column"
            )
        question, answer = (_text(list(record.values())[at], place) for at in places)
        yield place, question, answer


def _json(text: str, line: int) -> Any:
    try:
        # Numbers keep their spelling, as they would in a CSV file.
        return json.loads(text.lstrip("\ufeff"), parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {line or error.lineno} is not valid JSON ({error.msg}); give one object a line"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _text(value: Any, place: str) -> str:
    if isinstance(value, list | dict | float):
        raise ValueError(f"{place}: a question or an answer must be text or a number")
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _tidy(cell: str) -> str:
    """What looks the same in an editor is the same to a tokenizer."""
    return re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", cell)).strip()


def _name(cell: str) -> str:
    return re.sub(r"[\W_]+", " ", cell).strip().casefold()
