"""Reads a user's data as items: a file in any common format, or a Hugging Face data set."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.tasks import Item
from trainsmith.tasks.columns import Columns, choose_layout
from trainsmith.tasks.formats import file_table, hub_table
from trainsmith.tasks.rows import BadFile, BadRow, Row, Table, limited
from trainsmith.tasks.shapes import PLAIN, Shape, option_naming
from trainsmith.words import count

__all__ = ["Columns", "Dataset", "is_hub_id", "read_dataset"]

_HUB_ID = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)(?::([^:]*)(?::([^:]+))?)?", re.ASCII)
_SAMPLE_ROWS, _BAD_ROWS_SHOWN = 100, 20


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
        if dataset.skipped and not (skip_bad_rows and dataset.items):
            raise _bad_rows(dataset.skipped, can_skip=bool(dataset.items))
    except BadFile as error:
        raise UsageError(f"{source if on_hub else path}: {error}") from None
    return dataset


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
        raise _bad_rows(faults, can_skip=False)
    layout = choose_layout(table.names, sample, columns)

    # Only the cells in use are kept, since a file may be very wide.
    rows, used, names = [], layout.used, dict.fromkeys(table.names)
    for row in chain(sample, remaining):
        names.update(dict.fromkeys(row.cells))
        rows.append(Row(row.place, {name: row.cells.get(name) for name in used}, row.fault))
    shape = Shape(layout, table.delimiter, columns.decimal_comma, option_naming(layout, rows))
    items, kinds, skipped, repeats = _read_rows(shape, rows, keep_repeats)
    return Dataset(
        items,
        Columns(layout.question, layout.answer, columns.decimal_comma),
        # A few rows of another shape, such as one answer in braces, do not name the file's.
        next((k for k, n in kinds.most_common() if k != PLAIN and n >= len(items) / 10), PLAIN),
        [name for name in names if name not in used] + list(table.left_out),
        skipped,
        repeats,
    )


def _read_rows(
    shape: Shape, rows: Sequence[Row], keep_repeats: bool
) -> tuple[list[Item], Counter[str], list[str], int]:
    found: dict[tuple[str, str], tuple[Item, str]] = {}
    kept: list[tuple[tuple[str, str], Item]] = []
    disputed, kinds, skipped, repeats = set(), Counter[str](), [], 0
    for row in rows:
        try:
            if row.fault:
                raise BadRow(row.fault)
            item, kind = shape.read(row)
        except (BadRow, RecursionError) as error:
            fault = error if isinstance(error, BadRow) else "is nested too deeply"
            skipped.append(f"{row.place} {fault}")
            continue
        rest = json.dumps([item.context, item.tools]) if item.context or item.tools else ""
        first, place = found.setdefault(prompt := (item.question, rest), (item, row.place))
        if set(first.answers) != set(item.answers):
            disputed.add(prompt)
            skipped.append(f"{row.place} gives another answer to the question of {place}")
        elif first is item or keep_repeats:
            kinds[kind] += 1
            kept.append((prompt, item))
        else:
            repeats += 1
    items = [item for prompt, item in kept if prompt not in disputed]
    return items, kinds, skipped, repeats


def _bad_rows(faults: Sequence[str], can_skip: bool) -> BadFile:
    lines = [f"  {fault}" for fault in faults[:_BAD_ROWS_SHOWN]]
    if len(faults) > _BAD_ROWS_SHOWN:
        lines.append(f"  and {len(faults) - _BAD_ROWS_SHOWN:,} more")
    if not can_skip:
        return BadFile("\n".join(["no row can be used:", *lines]))
    advice = (
        "Correct the file, or leave bad rows out with --skip-bad-rows "
        "(skip_bad_rows = true in the TOML file)."
    )
    return BadFile("\n".join([f"it has {count(len(faults), 'bad row')}:", *lines, advice]))
