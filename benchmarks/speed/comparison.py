"""Runs several ways to do one thing in turn, each in a process of its own, and compares them."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.public_data import TASKS
from benchmarks.usage import Usage, measured
from tests.support.command import environment, trainsmith


def run_part(main: Callable[[Path, int], None], description: str | None) -> None:
    """Call a benchmark with the folder and the number of repeats that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, help="keeps the measurements, to go on from later")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        (work := (given.work or Path(folder)).resolve()).mkdir(parents=True, exist_ok=True)
        main(work, given.repeats)


def intents(work: Path) -> Path:
    """The family of the public intents, written in `work`."""
    if not (family := work / "intents.toml").exists():
        trainsmith(work / "home", *TASKS["intents"].family_new(family)).check_returncode()
    return family


def in_turns(ways: Sequence[str], repeats: int) -> Iterator[tuple[int, str]]:
    """Each repeat and way. The order changes direction, since a shared machine's speed drifts."""
    for repeat in range(repeats):
        for way in ways[:: -1 if repeat % 2 else 1]:
            yield repeat, way


def run_module(module: str, *arguments: object) -> tuple[Any, Usage]:
    """The JSON that a module prints, and what its process used."""
    with TemporaryDirectory() as home:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        output, usage = measured(command, environment(Path(home)))
    return json.loads(output), usage


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """The ratio of the means, with the least and the greatest of any one repeat."""
    each = [one / other for one, other in zip(numerators, denominators, strict=True)]
    spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
    return f"{fmean(numerators) / fmean(denominators):.2f}{spread}"


def listed(values: Sequence[float], digits: int = 0) -> str:
    """One figure for each repeat."""
    return ", ".join(f"{value:.{digits}f}" for value in values)


def gigabytes(usages: Sequence[Usage]) -> str:
    """The highest peak."""
    return f"{max(usage.bytes for usage in usages) / 1e9:.2f}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
