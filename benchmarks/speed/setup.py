"""`make setup` in a fresh copy with empty caches, beside pip with every development tool.

Both fetch the Temporal server. A short first run follows each, since a set-up could save time by
leaving work to it.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.comparison import in_turns, listed, print_table, ratio
from benchmarks.usage import measured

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


def set_up(way: str) -> tuple[float, ...]:
    """Its seconds, CPU seconds, disk and memory, and the seconds of the first run."""
    with TemporaryDirectory() as name:
        copy, cache = Path(name, "trainsmith"), Path(name, "cache")
        for file in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, copy / file)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_INHERITED)}
        variables["XDG_CACHE_HOME"] = str(cache)
        _, cost = measured(WAYS[way], variables, copy)
        used = subprocess.check_output(["du", "-skc", copy / ".venv", cache], text=True).split()[-2]
        _, first = measured(FIRST_RUN, variables, copy)
    return cost.seconds, cost.cpu_seconds, int(used) * 1024 / 1e9, cost.bytes / 1e9, first.seconds


def main() -> None:
    """Set up each way in turn, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    found: dict[str, list[tuple[float, ...]]] = {way: [] for way in WAYS}
    for _, way in in_turns(list(WAYS), parser.parse_args().repeats):
        found[way].append(set_up(way))
    names, rows = ("Seconds", "CPU seconds", "Disk with the caches, GB", "Peak memory, GB"), []
    for at, name in enumerate((*names, "Seconds of a short first run")):
        ours, theirs = ([figures[at] for figures in found[way]] for way in (OURS, PIP))
        digits = 2 if name.endswith("GB") else 0
        rows.append((name, listed(ours, digits), listed(theirs, digits), ratio(ours, theirs)))
    print_table(("", OURS, PIP, "Ratio"), rows)


if __name__ == "__main__":
    main()
