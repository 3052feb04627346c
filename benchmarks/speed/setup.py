"""`make setup` in a fresh copy with empty caches, beside pip with every development tool.

Both fetch the Temporal server. A short first run follows each, since a set-up could save time by
leaving work to it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.speed.comparison import in_turns

ROOT = Path(__file__).parents[2]
_BY_PIP = """"$0" -m venv .venv
.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
.venv/bin/python -m workers.binary"""
OURS, PIP = "`make setup`", "pip, with every development tool"
WAYS = {
    OURS: ["make", "setup", f"PYTHON={sys.executable}"],
    PIP: ["sh", "-ec", _BY_PIP, sys.executable],
}
_SMALL = ("steps=1", "tasks.per_step=1", "tasks.group_size=2", "eval.items=10")
FIRST_RUN = [".venv/bin/trainsmith", "run", "--seed=0", *(f"--set={each}" for each in _SMALL)]
_INHERITED = ("TEMPORAL_", "TRAINSMITH_", "PYTHONPATH", "PIP_CACHE_DIR", "UV_CACHE_DIR", "MAKE")


class Cost(NamedTuple):
    """`cpu_seconds` is the whole machine's, and `memory` the peak of the summed PSS, in GB."""

    seconds: float
    cpu_seconds: float
    memory: float


def cost_of(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], every: float = 1
) -> Cost:
    """Run a command, with its output on standard error, and sample its memory `every` seconds."""
    began, busy, peak = time.monotonic(), _busy_seconds(), 0
    process = subprocess.Popen(command, cwd=folder, env=variables, stdout=sys.stderr)
    while process.poll() is None:
        size = 0
        with suppress(psutil.Error):
            for each in [first := psutil.Process(process.pid), *first.children(recursive=True)]:
                with suppress(psutil.Error):
                    size += each.memory_full_info().pss
        peak = max(peak, size)
        with suppress(subprocess.TimeoutExpired):
            process.wait(every)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    return Cost(time.monotonic() - began, _busy_seconds() - busy, peak / 1e9)


def _busy_seconds() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.nice + spent.system


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The mean, and the range if there are several."""
    mean, low, high = (f"{each(values):.{digits}f}" for each in (fmean, min, max))
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def set_up(way: str) -> tuple[float, ...]:
    """Its seconds, CPU seconds, disk and memory, and the seconds of the first run."""
    with TemporaryDirectory() as name:
        copy, cache = Path(name, "trainsmith"), Path(name, "cache")
        for file in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, copy / file)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_INHERITED)}
        variables["XDG_CACHE_HOME"] = str(cache)
        cost = cost_of(WAYS[way], copy, variables)
        used = subprocess.check_output(["du", "-skc", copy / ".venv", cache], text=True).split()[-2]
        first = cost_of(FIRST_RUN, copy, variables)
    return cost.seconds, cost.cpu_seconds, int(used) * 1024 / 1e9, cost.memory, first.seconds


def main() -> None:
    """Set up each way in turn, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    found: dict[str, list[tuple[float, ...]]] = {way: [] for way in WAYS}
    for _, way in in_turns(list(WAYS), parser.parse_args().repeats):
        found[way].append(set_up(way))
    print(f"| | {OURS} | {PIP} | Ratio |\n|---|---|---|---|")
    names = ("Seconds", "CPU seconds", "Disk with the caches, GB", "Peak memory, GB")
    for at, name in enumerate((*names, "Seconds of a short first run")):
        ours, theirs = ([figures[at] for figures in found[way]] for way in (OURS, PIP))
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        digits = 2 if name.endswith("GB") else 0
        print(
            f"| {name} | {spread(ours, digits)} | {spread(theirs, digits)} | {spread(ratios, 2)} |"
        )


if __name__ == "__main__":
    main()
