"""Plain text for the terminal: amounts, durations, tables and CSV."""

import csv
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from trainsmith.utils.words import count, number

if TYPE_CHECKING:
    # `--help` loads this module, and need not wait for pydantic.
    from trainsmith.config import ComputeConfig
    from trainsmith.runs.records import JobProgress

_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_FORMULA = ("=", "+", "-", "@")


def plain(text: str) -> str:
    """Spell out control characters, so that what an agent wrote cannot drive the terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE and c not in "\n\t" else c
        for c in text
    )


def usd(amount: float | None) -> str:
    """An amount of US dollars, or `unknown` for None."""
    return "unknown" if amount is None else f"${amount:,.2f}"


def gpus_of(compute: "ComputeConfig") -> str:
    """How many GPUs a pod has, with a warning if the engine needs more."""
    if (compute.engine, compute.gpus) == ("prime-rl", 1):
        return "1 GPU (experimental: prime-rl is built for 2)"
    return count(compute.gpus, "GPU")


def duration(seconds: float) -> str:
    """A span of time, as in `1m32s` or `2h05m`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def age(seconds: float | None) -> str:
    """A duration, in days once it is two or more."""
    if seconds is None:
        return "-"
    return f"{seconds // 86_400:.0f} days" if seconds >= 2 * 86_400 else duration(max(0, seconds))


def size(amount: int) -> str:
    """A number of bytes, in MB or GB."""
    return f"{amount / 1e9:,.1f} GB" if amount >= 1e9 else f"{amount / 1e6:,.1f} MB"


def job_line(progress: "JobProgress") -> str:
    """Where a job in training stands."""
    measure = "loss" if progress.measure == "loss" else "the job's own reward"
    left = "" if progress.seconds_left is None else f", {duration(progress.seconds_left)} left"
    return f"step {progress.step} of {progress.steps}: {measure} {number(progress.value)}{left}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-aligned columns, with each cell on one line and free of control characters."""
    lines = [list(header), *([plain(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print CSV in which no text becomes a formula when a spreadsheet opens it."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_csv_cell(value) for value in row] for row in rows)


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a cell after each.
    parts = " ".join(plain(value).split()).split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in parts
    )
