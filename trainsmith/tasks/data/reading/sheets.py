"""Reads CSV files and xlsx workbooks, which may have titles above the header and blank rows."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import ROUND_HALF_UP, localcontext
from itertools import chain, islice
from statistics import mode
from typing import Any

from trainsmith.tasks.data.reading.columns import BOTH_FLAGS, Columns, fold, is_header, is_known
from trainsmith.tasks.data.reading.rows import (
    MAX_CELL_LENGTH,
    MAX_FILE_BYTES,
    MAX_LINES,
    BadFile,
    BadRow,
    Row,
    Table,
    check_width,
    parsed,
)

# XML takes several times the room of the text in it.
MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS = 3 * MAX_FILE_BYTES, 20_000_000
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_RULE = re.compile(r"[\s:]*(?:---[-:\s]*)?")
_NUMBER_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")

# A row's place, and its cells or what is wrong with it.
Line = tuple[str, Sequence[Any] | BadRow]


def csv_table(text: str, columns: Columns) -> Table:
    """Read CSV text as a table, with every cell as text. The header shows the delimiter."""
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    top = list(islice(lines, _LINES_BEFORE_HEADER))
    splits = [
        (at, delimiter, next(csv.reader([line[:100_000]], **_dialect(delimiter))))
        for at, line in enumerate(top)
        for delimiter in _DELIMITERS
    ]
    found = _find_header([cells for _, _, cells in splits], columns)
    if found is None:
        raise _no_header(text.lstrip()[:100].partition("\n")[0], columns)
    at, delimiter, header = splits[found]
    check_width(top[at].count(delimiter) + 1)
    spaced = f"{delimiter} " in top[at]
    usual = _Usual([cells for n, mark, cells in splits if n > at and mark == delimiter], header)
    body = _csv_lines(chain(top[at + 1 :], lines), at + 1, delimiter, spaced, usual)
    return Table(_names(header), _rows(header, body, _advice(delimiter)), delimiter)


def xlsx_table(data: bytes, columns: Columns) -> Table:
    """Read the first visible sheet that has a header."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise BadFile(f"unpacked, it is over the limit of {MAX_WORKBOOK_BYTES:,} bytes")
    sheets = [sheet for sheet in _workbook(data).worksheets if sheet.sheet_state == "visible"]
    begins = ""
    for sheet in sheets:
        lines = _xlsx_lines(data, sheet)
        top = list(islice(lines, _LINES_BEFORE_HEADER))
        texts = [[str(cell) for cell in cells] for _, cells in top]
        if (at := _find_header(texts, columns)) is not None:
            rows = _rows(texts[at], chain(top[at + 1 :], lines), "; give that column a name")
            others = [f"sheet {other.title}" for other in sheets if other is not sheet]
            return Table(_names(texts[at]), rows, left_out=others)
        begins = begins or next((",".join(cells) for cells in texts if any(cells)), "")
    raise _no_header(begins[:100], columns)


def _advice(delimiter: str) -> str:
    return f"; put a cell that holds {delimiter!r} in double quotes"


def _dialect(delimiter: str) -> dict[str, Any]:
    return {"delimiter": delimiter, "skipinitialspace": True}


def _find_header(candidates: Sequence[Sequence[str]], columns: Columns) -> int | None:
    for at, cells in enumerate(candidates):
        if is_header(cells, columns):
            return at
    # One known name is enough only at the top: further down it may be a row's answer.
    for at, cells in enumerate(candidates):
        if len(_names(cells)) > 1:
            return at if any(map(is_known, cells)) else None
    return None


def _no_header(begins: str, columns: Columns) -> BadFile:
    if not begins:
        return BadFile("it is empty")
    given = " and ".join(repr(name) for name in (*columns.question, columns.answer) if name)
    return BadFile(
        f"no header names the columns {given or 'of the question and the answer'}. Add one, or "
        f"set {BOTH_FLAGS}. The file begins {begins!r}"
    )


def _names(header: Sequence[str]) -> list[str]:
    return [name.strip() for name in header if name.strip()]


def _rows(header: Sequence[str], lines: Iterable[Line], advice: str) -> Iterator[Row]:
    named = [at for at, name in enumerate(header) if name.strip()]
    width, folded = named[-1] + 1, [fold(name) for name in _names(header)]
    keys = [name.strip() or f"column {at}" for at, name in enumerate(header[:width], 1)]
    known = set(folded)
    for place, cells in lines:
        if isinstance(cells, BadRow):
            yield Row(place, {}, str(cells))
            continue
        texts = list(map(str, cells))
        # A blank row, or the rule under a Markdown table's header.
        if not (joined := "".join(texts).strip()) or ("---" in joined and _RULE.fullmatch(joined)):
            continue
        if fold("".join(texts[width - 1 : width])[:200]) in known:
            again = [fold(name) for name in _names(texts)]
            if again == folded:
                continue
            if sorted(again) == sorted(folded):
                raise BadFile(f"{place} repeats the header with its columns in another order")
        if "".join(texts[width:]).strip():
            yield Row(place, {}, f"has more cells than the header{advice}")
        else:
            yield Row(place, {k: cell for k, cell in zip(keys, cells, strict=False) if cell != ""})


class _Usual:
    """How wide the first rows are. An extra delimiter can hide in a column they leave empty."""

    def __init__(self, rows: Sequence[Sequence[str]], header: Sequence[str]) -> None:
        shapes = [(len(cells), _filled(cells)) for cells in rows if any(cells)]
        self._cells, self._filled = mode(shapes or [(0, 0)])
        self._columns = _filled(header)

    def is_shifted(self, cells: Sequence[str], splits_prose: bool) -> bool:
        """A row may fill a column that others leave off, so being longer is not enough."""
        if not 1 < self._filled < _filled(cells) <= self._columns or len(cells) <= self._cells:
            return False
        return splits_prose or len(cells) > self._columns


def _filled(cells: Sequence[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _csv_lines(
    lines: Iterable[str], above: int, delimiter: str, spaced: bool, usual: _Usual
) -> Iterator[Line]:
    line, gap = "", f"{delimiter} "
    reader = csv.reader((line := each for each in lines), strict=True, **_dialect(delimiter))
    # Prose has a space after each comma. A row has none, unless the header has too.
    between = re.compile(re.escape(delimiter) + ("" if spaced else "(?! )"))
    while True:
        first = above + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            # Where the next row begins is unknown, so this one cannot be skipped.
            if "field limit" in str(error):
                raise BadFile(
                    f"line {first} has a cell of over {MAX_CELL_LENGTH:,} characters, or opens a "
                    "double quote that does not close"
                ) from None
            raise BadFile(
                f"line {first} opens a double quote that does not close at the end of its cell "
                f"({error}); inside a quoted cell, write a double quote twice"
            ) from None
        if cells is None:
            return
        last = above + reader.line_num
        if last > first and any(_holds_rows(cells, at, between) for at in range(len(cells))):
            fault = (
                f"opens a double quote that takes in the rows up to line {last}; close it or, if "
                "that is meant, save the file as JSONL"
            )
            yield f"line {first}", BadRow(fault)
        elif usual.is_shifted(cells, not spaced and line.count(gap) > "\n".join(cells).count(gap)):
            yield f"line {first}", BadRow(f"has more cells than other rows{_advice(delimiter)}")
        elif any(cells):
            yield f"line {first}", cells


def _holds_rows(cells: Sequence[str], at: int, between: re.Pattern[str]) -> bool:
    """Whether a cell reads as the end of one row, whole rows, and the start of another."""
    if "\n" not in cells[at] or not isinstance(parsed(cells[at]), str):
        return False
    first, *middle, last = cells[at].split("\n")
    if last.startswith("####"):
        return False
    if any(cells[at + 1 :]) and not between.search(first):
        return False
    if any(cells[:at]) and not between.search(last):
        return False
    rows = [bool(between.search(line)) for line in middle if line.strip()]
    return 2 * sum(rows) >= len(rows) and bool(between.search(cells[at]))


def _workbook(data: bytes, stored_values: bool = False) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About styles, which do not matter here.
        return openpyxl.load_workbook(
            io.BytesIO(data), read_only=True, data_only=stored_values, keep_links=False
        )


def _xlsx_lines(data: bytes, sheet: Any) -> Iterator[tuple[str, list[Any]]]:
    def numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
        # Some programs state a wrong size, which would cut rows off.
        sheet.reset_dimensions()
        return enumerate(sheet.iter_rows(), 1)

    # openpyxl gives formulas or their values, so only a sheet with formulas is read twice.
    stored, seen = None, 0
    for number, cells in numbered(sheet):
        if (seen := seen + len(cells)) > MAX_WORKBOOK_CELLS or number > MAX_LINES:
            raise BadFile(f"it has over {MAX_WORKBOOK_CELLS:,} cells or {MAX_LINES:,} rows")
        values = cells
        if any(cell.data_type == "f" for cell in cells):
            stored = stored or numbered(_workbook(data, stored_values=True)[sheet.title])
            values = next(row for at, row in stored if at == number)
        shown = [_shown(*pair) for pair in zip(cells, values, strict=True)]
        while shown and shown[-1] == "":
            shown.pop()
        check_width(len(shown))
        yield f"row {number}", shown


def _shown(cell: Any, stored: Any) -> Any:
    """A cell as a spreadsheet would save it in a CSV file, but with dates in ISO form."""
    value = stored.value
    if value is None:
        unsaved = cell.data_type == "f" and stored.data_type != "str"
        return BadRow("has a formula with no stored value") if unsaved else ""
    if stored.data_type == "e":
        return BadRow(f"has the spreadsheet error {value}")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if not isinstance(value, int | float):
        return value
    with localcontext(prec=15, rounding=ROUND_HALF_UP) as context:
        number = context.create_decimal(str(value)).normalize()
        if not (form := _NUMBER_FORMAT.fullmatch(stored.number_format or "")):
            return str(value) if isinstance(value, int) else f"{number:f}"
        digits, decimals, percent = form.groups("")
        width = len(digits) + (number < 0) + (len(decimals) + 1 if decimals else 0)
        return f"{number * (100 if percent else 1):0{width}.{len(decimals)}f}{percent}"
