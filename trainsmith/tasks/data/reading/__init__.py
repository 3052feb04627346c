"""Reads a user's data as items: a file in any common format, or a Hugging Face data set.

1. `formats`, with `sheets` for CSV and xlsx, has a library parse it into a table of `rows`.
2. `columns` works out which columns hold the question and the answer.
3. `shapes`, with `chats` for messages and tool calls, turns each row into an item.
4. This module gathers the items, and names the rows that are bad or repeated.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.tasks import Item
from trainsmith.tasks.data.reading.columns import Columns, choose_layout
from trainsmith.tasks.data.reading.formats import file_table, hub_table
from trainsmith.tasks.data.reading.rows import BadFile, BadRow, Row, Table, limited
from trainsmith.tasks.data.reading.shapes import AS_WRITTEN, PLAIN, Shape, option_naming
from trainsmith.tasks.scorers.numbers import number_in
from trainsmith.tasks.scorers.prose import plain
from trainsmith.tasks.scorers.structured import is_structure
from trainsmith.utils.words import count

_HUB_ID = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)(?::([^:]*)(?::([^:]+))?)?", re.ASCII)
_SAMPLE_ROWS, _BAD_ROWS_EXPLAINED, _BAD_ROWS_NAMED = 100, 20, 1000

# If this share of a file's answers are numbers or JSON, the rest were meant to be too.
_USUAL_SHARE = 0.9
# A missing value, an accountant's minus, or another country's separators.
_NEARLY_NUMBER = re.compile(
    r"nan|n/?a|null|-?inf(?:inity)?|[-?\u2013\u2014]|\([$€£]?\d[\d,.]*\)|\d[\d,.]*-"
    r"|-?\d{1,3}(?:[. ']\d{3})+(?:[.,]\d+)?|(?P<comma>-?\d+,\d+)",
    re.I,
)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.I)
_KEEP = "(--match text keeps it)"


@dataclass(frozen=True)
class Dataset:
    """The items in the file's order, and what was understood.

    `columns` has the header's own names, and reads the file in the same way again. `shape` is a
    few words for the user, `unused` the columns left out, `skipped` a line for each bad row, and
    `repeats` the number of rows left out for only repeating an earlier one.
    """

    items: list[Item]
    columns: Columns
    shape: str
    unused: list[str]
    skipped: list[str]
    repeats: int


def is_hub_id(source: str, folder: Path = Path()) -> bool:
    """Whether `source` names a Hugging Face data set: `hf:owner/name[:config[:split]]`.

    The `hf:` may be left out, unless the name has a file's suffix or `folder` has an `owner`.
    """
    if source.startswith("hf:"):
        return True
    if not (match := _HUB_ID.fullmatch(source)) or re.search(r"\.[A-Za-z]\w*$", match[1]):
        return False
    return not os.path.lexists(folder / source.partition("/")[0])


def read_dataset(
    source: str,
    folder: Path = Path(),
    columns: Columns = Columns(),  # noqa: B008
    skip_bad_rows: bool = False,
    keep_repeats: bool = False,
) -> Dataset:
    """Read a file, whose path is relative to `folder`, or a Hugging Face data set.

    Raises UsageError, which names all bad rows at once unless they are to be skipped.
    """
    # Path's own method raises for the home of an unknown user.
    path = folder / os.path.expanduser(source)  # noqa: PTH111
    on_hub = is_hub_id(source, folder)
    try:
        table = _hub_table(source) if on_hub else file_table(path, columns)
        dataset = _read_table(table, columns, keep_repeats)
        if dataset.skipped and not dataset.items:
            raise _no_usable_row(dataset.skipped)
    except BadFile as error:
        raise UsageError(f"{source if on_hub else path}: {error}") from None
    if not skip_bad_rows:
        refuse_bad_rows({source: dataset})
    return dataset


def refuse_bad_rows(datasets: Mapping[str, Dataset]) -> None:
    """Raises one UsageError for the skipped rows of all these files, if they have any."""
    found = [
        f"{source}: it has {count(len(dataset.skipped), 'bad row')}:\n{_listed(dataset.skipped)}\n"
        for source, dataset in datasets.items()
        if dataset.skipped
    ]
    if found:
        raise UsageError(
            f"{''.join(found)}Correct them, or leave bad rows out with --skip-bad-rows "
            "(skip_bad_rows = true in the TOML file)."
        )


def _hub_table(source: str) -> Table:
    if not (match := _HUB_ID.fullmatch(source)):
        raise BadFile("write a data set as hf:owner/name, or as hf:owner/name:config:split")
    try:
        return hub_table(match[1], match[2] or None, match[3])
    except BadFile as error:
        if source.startswith("hf:"):
            raise
        raise BadFile(f"there is no such file. Taken as a data set's name: {error}") from None


def _read_table(table: Table, columns: Columns, keep_repeats: bool) -> Dataset:
    remaining = limited(table.rows)
    sample = list(islice(remaining, _SAMPLE_ROWS))
    if not sample:
        raise BadFile("it has no rows")
    if not table.names and (faults := [f"{r.place} {r.fault}" for r in sample if r.fault]):
        raise _no_usable_row(faults)
    layout = choose_layout(table.names, sample, columns)

    # Only the cells in use are kept, since a file may be very wide.
    rows, used, names = [], layout.used, dict.fromkeys(table.names)
    for row in chain(sample, remaining):
        names.update(dict.fromkeys(row.cells))
        rows.append(Row(row.place, {name: row.cells.get(name) for name in used}, row.fault))
    shape = Shape(layout, table.delimiter, columns, option_naming(layout, rows))
    items, kinds, skipped, repeats = _read_rows(shape, rows, keep_repeats)
    return Dataset(
        items,
        replace(columns, question=layout.question, answer=layout.answer),
        # A few rows of another shape, such as one answer in braces, do not name the file's.
        next((k for k, n in kinds.most_common() if k != PLAIN and n >= len(items) / 10), PLAIN),
        [name for name in names if name not in used] + list(table.left_out),
        skipped,
        repeats,
    )


def _read_rows(
    shape: Shape, rows: Sequence[Row], keep_repeats: bool
) -> tuple[list[Item], Counter[str], list[str], int]:
    read, kind_at, faults = dict[str, Item](), dict[str, str](), dict[str, str]()
    for row in rows:
        try:
            if row.fault:
                raise BadRow(row.fault)
            read[row.place], kind_at[row.place] = shape.read(row)
        except (BadRow, RecursionError) as error:
            faults[row.place] = str(error) if isinstance(error, BadRow) else "is nested too deeply"
    if shape.columns.match not in AS_WRITTEN:
        faults |= _odd_answers(read, shape.columns.decimal_comma)

    found: dict[tuple[str, str], tuple[Item, str]] = {}
    kept: list[tuple[tuple[str, str], Item]] = []
    disputed, kinds, skipped, repeats = set(), Counter[str](), [], 0
    for row in rows:
        if row.place in faults:
            skipped.append(f"{row.place} {faults[row.place]}")
            continue
        item = read[row.place]
        rest = json.dumps([item.context, item.tools]) if item.context or item.tools else ""
        first, place = found.setdefault(prompt := (item.question, rest), (item, row.place))
        if set(first.answers) != set(item.answers):
            disputed.add(prompt)
            skipped.append(f"{row.place} gives another answer to the question of {place}")
        elif first is item or keep_repeats:
            kinds[kind_at[row.place]] += 1
            kept.append((prompt, item))
        else:
            repeats += 1
    items = [item for prompt, item in kept if prompt not in disputed]
    return items, kinds, skipped, repeats


def _no_usable_row(faults: Sequence[str]) -> BadFile:
    return BadFile(f"no row can be used:\n{_listed(faults[:_BAD_ROWS_EXPLAINED])}")


def _listed(faults: Sequence[str]) -> str:
    """The first in full, and the rest by their numbers."""
    lines = list(faults[:_BAD_ROWS_EXPLAINED])
    if rest := faults[_BAD_ROWS_EXPLAINED:_BAD_ROWS_NAMED]:
        numbers = ", ".join(fault.split()[1] for fault in rest)
        more = f" and {len(faults) - _BAD_ROWS_NAMED:,} more" if faults[_BAD_ROWS_NAMED:] else ""
        lines.append(f"also {rest[0].split()[0]} {numbers}{more}")
    return "\n".join(f"  {line}" for line in lines)


def _odd_answers(items: Mapping[str, Item], decimal_comma: bool | None) -> dict[str, str]:
    """Find the few answers that were meant to be numbers or JSON like the rest, and are not.

    Left in, one of them would make the whole task one of free text, and be trained on as it is.
    `items` are a file's, by place and in its order. Returns the fault at each such place.
    """
    return _among_numbers(items, decimal_comma) | _among_json(items)


def _among_numbers(items: Mapping[str, Item], decimal_comma: bool | None) -> dict[str, str]:
    faults = {}
    for place, item in items.items():
        odd = _NEARLY_NUMBER.fullmatch(item.answer)
        if odd and not _is_number(item.answer) and not (odd["comma"] and decimal_comma is False):
            advice = "pass --decimal-comma yes or no" if odd["comma"] else "write a plain number"
            faults[place] = f"has the answer {item.answer[:40]!r} among numbers; {advice} {_KEEP}"
    last = next(reversed(list(items)), None)
    if last and _TOTAL.fullmatch(items[last].question):
        faults[last] = f"looks like a total of the rows above; remove it {_KEEP}"
    if not faults:
        return {}
    numbers = sum(_is_number(item.answer) for place, item in items.items() if place not in faults)
    return faults if numbers and numbers + len(faults) >= _USUAL_SHARE * len(items) else {}


def _among_json(items: Mapping[str, Item]) -> dict[str, str]:
    opened = {place: item.answer for place, item in items.items() if item.answer[0] in "{["}
    if len(opened) < _USUAL_SHARE * len(items):
        return {}
    broken = [place for place, answer in opened.items() if not is_structure(answer)]
    if 2 * len(broken) >= len(opened):
        return {}
    return dict.fromkeys(broken, f"has an answer that is not valid JSON like the others {_KEEP}")


def _is_number(answer: str) -> bool:
    return number_in(plain(answer)) is not None
