"""`make test`: how many tests it runs, and in how much time and memory."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from benchmarks.speed.comparison import gigabytes, listed, print_table, ratio
from benchmarks.speed.setup import ROOT
from benchmarks.usage import Usage, measured

TARGET_SECONDS = 8 * 60


def run_tests(paths: list[str]) -> tuple[str, Usage]:
    """How many tests passed, and what they used. It ends the benchmark if a test fails."""
    with TemporaryDirectory() as folder:
        report = Path(folder, "junit.xml")
        command = ["make", "test", f"ARGS=--quiet --junitxml={report} {' '.join(paths)}"]
        _, usage = measured(command, os.environ, ROOT)
        (counts,) = ElementTree.parse(report).iter("testsuite")
    tests, skipped = int(counts.attrib["tests"]), int(counts.attrib["skipped"])
    return f"{tests - skipped} passed, {skipped} skipped", usage


def main() -> None:
    """Run the tests, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="a part of the tests")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    counts, usages = zip(*(run_tests(given.paths) for _ in range(given.repeats)), strict=True)
    seconds = [usage.seconds for usage in usages]
    cells = (
        counts[0],
        listed(seconds),
        ratio(seconds, [TARGET_SECONDS] * len(seconds)),
        listed([usage.cpu_seconds for usage in usages]),
        gigabytes(usages),
    )
    print_table(("Tests", "Seconds", f"Ratio to {TARGET_SECONDS} s", "CPU seconds", "GB"), [cells])


if __name__ == "__main__":
    main()
