"""`make test`: how many tests it runs, and in how much time and memory."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from benchmarks.speed.setup import ROOT, cost_of, spread

TARGET_SECONDS = 8 * 60
# Reading the memory of some 40 processes takes time from the tests.
_SAMPLE_SECONDS = 5


def run_tests(paths: list[str]) -> dict[str, float]:
    """One run's figures. It ends the benchmark if a test fails."""
    with TemporaryDirectory() as folder:
        report = Path(folder, "junit.xml")
        command = ["make", "test", f"ARGS=--quiet --junitxml={report} {' '.join(paths)}"]
        cost = cost_of(command, ROOT, os.environ, _SAMPLE_SECONDS)
        (counts,) = ElementTree.parse(report).iter("testsuite")
    skipped = int(counts.attrib["skipped"])
    return {
        "Tests passed": int(counts.attrib["tests"]) - skipped,
        "Tests skipped": skipped,
        "Seconds": cost.seconds,
        "CPU seconds": cost.cpu_seconds,
        "Peak memory, GB": cost.memory,
        f"Ratio to the target of {TARGET_SECONDS} s": cost.seconds / TARGET_SECONDS,
    }


def main() -> None:
    """Run the tests, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="a part of the tests")
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    runs = [run_tests(given.paths) for _ in range(given.repeats)]
    print("| | `make test` |\n|---|---|")
    for name in runs[0]:
        digits = 2 if name.startswith(("Peak", "Ratio")) else 0
        print(f"| {name} | {spread([run[name] for run in runs], digits)} |")


if __name__ == "__main__":
    main()
