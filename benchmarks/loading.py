"""Times the loading and checking of a data family: as its rows grow, and on degenerate files.

These are CPU times on a busy two-core AMD EPYC machine. The first two are the best of three.

    10,000 rows with 77 labels   read      0.73 s    51 MB
    100,000 such rows            read      6.23 s   168 MB
    19 MB of blank lines         refused   0.14 s    74 MB
    19 MB of empty cells         read      2.25 s    74 MB
    19 MB in 1,000 columns       read      3.72 s    74 MB
    19 MB in 2,000 columns       refused   0.13 s    75 MB
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from trainsmith.errors import UsageError
from trainsmith.tasks.checker import check_family

MOST_RATIO, MOST_SECONDS, REPEATS = 12, 5, 3
SIZES = 10_000, 100_000
_HEADER = "question,answer\n"


class Cost(NamedTuple):
    """What loading took. Seconds are CPU time, which leaves out the wait for a busy core."""

    seconds: float
    peak_mb: float
    outcome: str


def load_and_check(family: Path) -> Cost:
    """Check the family in a TOML file, and return what that took."""
    began = time.process_time()
    try:
        failed = [check.name for check in check_family(str(family)) if not check.passed]
        outcome = f"FAILED {', '.join(failed)}" if failed else "read"
    except UsageError as error:
        outcome = f"refused ({str(error).partition(': ')[2][:60]})"
    seconds = time.process_time() - began
    # getrusage would count the memory of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return Cost(seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1000, outcome)


def measure(folder: Path, name: str, text: str) -> Cost:
    """Load one file in a new process, so that the peak memory is that file's alone."""
    (folder / name).write_text(text)
    (family := folder / "task.toml").write_text(f'description = "Answer."\nquestions = "{name}"')
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(load_and_check, family).result()


def intents(rows: int) -> str:
    """A CSV file of that many labelled questions."""
    line = "Why was payment {} from my account declined this morning?,intent_{}\n"
    return _HEADER + "".join(line.format(row, row % 77) for row in range(rows))


def wide(columns: int) -> str:
    """A CSV file of 19 MB in that many columns."""
    header = ",".join(["question", "answer", *(f"c{at}" for at in range(columns - 2))])
    rest = ",0" * (columns - 2)
    return f"{header}\n" + "".join(
        f"Add 1 to {n}.,{n + 1}{rest}\n" for n in range(9_300_000 // columns)
    )


def main() -> int:
    """Print each file's cost. Fails if loading is slow, or grows faster than the rows."""

    def show(label: str, cost: Cost) -> Cost:
        print(f"{label}: {cost.outcome} in {cost.seconds:.2f} s, with {cost.peak_mb:.0f} MB")
        return cost

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In turns, so that a busy period of the machine slows both sizes.
        rounds = [[measure(folder, "a.csv", intents(n)) for n in SIZES] for _ in range(REPEATS)]
        few, many = (
            show(f"{n:,} rows", min(costs[at] for costs in rounds)) for at, n in enumerate(SIZES)
        )
        ratio = many.seconds / few.seconds
        print(f"ten times the rows take {ratio:.1f} times as long")
        odd = {
            "19 MB of blank lines, CSV": ("b.csv", intents(100) + "\n" * 19_000_000),
            "19 MB of blank lines, JSONL": ("b.jsonl", "\n" * 19_000_000),
            "19 MB of empty cells": ("c.csv", intents(100) + ",,,,,,,,,\n" * 1_900_000),
            "2,000 columns": ("d.csv", wide(2000)),
            "1,000 columns": ("e.csv", wide(1000)),
        }
        costs = [show(label, measure(folder, *file)) for label, file in odd.items()]
    quick = all(cost.seconds <= MOST_SECONDS for cost in costs)
    return int(not (quick and ratio <= MOST_RATIO and few.outcome == many.outcome == "read"))


if __name__ == "__main__":
    sys.exit(main())
