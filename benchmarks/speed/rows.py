"""How `teach sft` grows with its file: a tenth of some rows, and all of them.

There are too few real ones, so the rows are the intents, each under several openings. The limit on
tokens is lifted, so that both files get the same number of passes.
"""

import csv
import random
from itertools import islice
from pathlib import Path

from benchmarks.public_data import TASKS
from benchmarks.speed.comparison import (
    gigabytes,
    in_turns,
    listed,
    print_table,
    ratio,
    run_part,
)
from benchmarks.speed.teaching import teach
from benchmarks.usage import Usage, kept
from tests.support.command import trainsmith

# The fewest training rows that get no more passes than any larger file does.
_TRAIN_ROWS, _TEST_ROWS = 670, 100
_OPENINGS = ("", "Hi. ", "Hello. ", "Hey. ", "Help. ", "So, ", "Well, ", "Sorry. ", "OK. ", "Yes. ")


def main(work: Path, repeats: int) -> None:
    """Print the time and memory of both sizes."""
    usages: dict[str, list[Usage]] = {"1": [], "10": []}
    for repeat, times in in_turns(list(usages), repeats):
        file, family = work / f"rows-{times}-{repeat}.json", _family(work, int(times))
        usages[times].append(
            kept(file, teach, family, repeat, "job.max_trained_tokens=10000000")[1]
        )
    seconds = {times: [usage.seconds for usage in each] for times, each in usages.items()}
    print_table(
        ("Training rows", "Test rows", "Seconds", "Ratio", "GB"),
        [
            (
                f"{_TRAIN_ROWS * int(times):,}",
                f"{_TEST_ROWS * int(times):,}",
                listed(seconds[times]),
                ratio(seconds[times], seconds["1"]),
                gigabytes(each),
            )
            for times, each in usages.items()
        ],
    )


def _family(work: Path, times: int) -> Path:
    if (family := work / f"rows-{times}.toml").exists():
        return family
    task, files = TASKS["intents"], {}
    for split, count in (("train", _TRAIN_ROWS), ("test", _TEST_ROWS)):
        with task.file(split).open(newline="") as source:
            header, *rows = csv.reader(source)
        rows = random.Random(0).sample(rows, count)
        files[split] = work / f"rows-{times}-{split}.csv"
        with files[split].open("w", newline="") as copy:
            longer = (
                [first + text, label] for first in islice(_OPENINGS, times) for text, label in rows
            )
            csv.writer(copy).writerows([header, *longer])
    trainsmith(
        work / "home", *task.family_new(family, files["train"], files["test"])
    ).check_returncode()
    return family


if __name__ == "__main__":
    run_part(main, __doc__)
