"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import sys
from collections.abc import Iterable, Sequence

from trainsmith_cli.text import plain

_FORMULA = ("=", "+", "-", "@")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a cell after each.
    parts = " ".join(plain(value).split()).split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in parts
    )
