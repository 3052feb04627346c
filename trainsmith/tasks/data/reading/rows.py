"""What every format is read into: rows of cells. Also the limits, and a cell's text."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

MAX_FILE_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 20_000_000, 100_000, 1000, 8000
# Blank ones included. A spreadsheet may save a million empty rows.
MAX_LINES = 2_000_000
TOO_MANY_ROWS = f"it has over {MAX_ROWS:,} rows"
TOO_MUCH_DATA = f"its content is over the limit of {MAX_FILE_BYTES:,} bytes"

_LONGEST_PYTHON_VALUE = 100_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERROR = re.compile(
    r"#(?:DIV/0!|N/A|NAME\?|NV|Err:\d{3}|#{4,}"
    r"|(?:NULL|NUM|REF|VALUE|SPILL|CALC|ERROR|WERT|BEZUG|ZAHL|VALEUR)!)|Err:5\d\d"
)


class BadFile(Exception):
    """A fault that skipping rows would not get round. The message follows the file's name."""


class BadRow(Exception):
    """A fault of one row. The message follows the row's place: "has no answer"."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row's cells by column name, or the `fault` that kept them from being read."""

    place: str
    cells: dict[str, Any]
    fault: str | None = None


@dataclass(frozen=True)
class Table:
    """A file's column names and rows. `left_out` names other parts of it, such as sheets."""

    names: Sequence[str]
    rows: Iterable[Row]
    delimiter: str | None = None
    left_out: Sequence[str] = ()


class _SpeltFloat(float):
    """A JSON number that remembers how it was written, as `2.50` in a CSV file would."""

    __slots__ = ("spelling",)
    spelling: str


def _parse_float(spelling: str) -> float:
    number = _SpeltFloat(spelling)
    number.spelling = spelling
    return number


# Python writes a missing number as NaN.
FILE_JSON = json.JSONDecoder(
    parse_float=_parse_float, parse_constant=lambda word: None if word == "NaN" else float(word)
)


def limited(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows, refusing the first that is past the limit."""
    rows = iter(rows)
    yield from islice(rows, MAX_ROWS)
    if next(rows, None):
        raise BadFile(TOO_MANY_ROWS)


def check_width(columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise BadFile(f"it has over {MAX_COLUMNS:,} columns")


def cell_text(cell: Any, noun: str) -> str:
    """A plain cell as tidy text, empty if it is missing. `noun` names it in a complaint."""
    if isinstance(cell, BadRow):
        raise BadRow(f"{cell} as its {noun}")
    text = cell if isinstance(cell, str) else _spelling(cell, noun)
    if not text.isascii():
        if _SURROGATE.search(text):
            raise BadRow(f"has text that is not valid Unicode in its {noun}")
        # What looks the same in an editor should be the same to a tokenizer.
        text = re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", text))
    text = text.strip()
    if len(text) > MAX_CELL_LENGTH:
        raise BadRow(f"has over {MAX_CELL_LENGTH:,} characters in its {noun}")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise BadRow(f"has the spreadsheet error {text[:20]} as its {noun}")
    return text


def json_text(value: Any, noun: str) -> str:
    """A list or an object as one line of JSON."""

    def other(part: Any) -> Any:
        return float(part) if isinstance(part, Decimal) else _spelling(part, noun)

    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=other)
    except (ValueError, TypeError):
        raise BadRow(f"has a value that JSON cannot hold in its {noun}") from None
    if _SURROGATE.search(text):
        raise BadRow(f"has text that is not valid Unicode in its {noun}")
    return text


def parsed(cell: Any) -> Any:
    """The list or object that is typed in a cell. Any other cell stays as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            return _python_value(cell)
    return cell


def _python_value(cell: str) -> Any:
    """pandas saves a list or a dict as Python prints it.

    Only that very spelling is taken: Python would read NumPy's `['a' 'b']` as `['ab']`.
    """
    # Parsing takes hundreds of bytes of memory for each character.
    if len(cell) > _LONGEST_PYTHON_VALUE:
        return cell
    try:
        with warnings.catch_warnings(action="ignore"):
            value = json.loads(json.dumps(ast.literal_eval(cell.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if repr(value) == cell.strip() else cell


def _spelling(cell: Any, noun: str) -> str:
    match cell:
        case None:
            return ""
        case _SpeltFloat():
            return cell.spelling
        case float() if math.isnan(cell):
            return ""
        case bool() | int() | float():
            return json.dumps(cell)
        case datetime() if cell.time() == time() and not cell.tzinfo:
            return str(cell.date())
        case date() | time() | Decimal():
            return str(cell)
    raise BadRow(f"has neither text nor a number as its {noun}")
