"""`teach sft` on the intents against a plain PEFT script, and scoring against `generate`.

The script makes one pass in float32 and scores the test rows. Both have all the cores, and are
timed from the command to its end. The scoring is of the model that `teach` wrote, on one thread.
"""

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.speed import scorers
from benchmarks.speed.comparison import (
    gigabytes,
    in_turns,
    intents,
    listed,
    print_table,
    ratio,
    run_module,
    run_part,
)
from benchmarks.teach import baselines
from benchmarks.usage import Usage, kept, measured
from tests.support.command import PROGRAM, environment

_SCRIPT, _TEACH = "Plain PEFT, one pass", "`teach sft`"
_SCORERS = {"generate": "`generate`", "built_in": "Built-in"}


def main(work: Path, repeats: int) -> None:
    """Print both comparisons."""
    family = intents(work)
    runs: dict[str, list[tuple[Any, Usage]]] = defaultdict(list)
    for repeat, way in in_turns([_TEACH, _SCRIPT], repeats):
        measure = teach if way == _TEACH else script
        runs[way].append(kept(work / f"{measure.__name__}-{repeat}.json", measure, family, repeat))
    seconds = {way: [usage.seconds for _, usage in each] for way, each in runs.items()}
    print_table(
        ("From the command to its end", "Seconds", "Times ours", "Accuracy", "GB"),
        [
            (
                way,
                listed(seconds[way]),
                ratio(seconds[way], seconds[_TEACH]),
                listed([score for score, _ in runs[way]], 3),
                gigabytes([usage for _, usage in runs[way]]),
            )
            for way in (_SCRIPT, _TEACH)
        ],
    )
    _compare_scoring(work, family, repeats)


def teach(family: Path, seed: int, *settings: str) -> tuple[float, Usage]:
    """The test score of `teach sft` in an empty home. Its model is left beside the family."""
    home, model = family.with_suffix(".home"), family.with_suffix(".model")
    for folder in (home, model):
        shutil.rmtree(folder, ignore_errors=True)
    options = [f"--family={family}", f"--out={model}", f"--seed={seed}", "--json"]
    options += (f"--set={each}" for each in settings)
    output, usage = measured([PROGRAM, "teach", "sft", *options], environment(home))
    return json.loads(output)["best"]["fresh"], usage


def script(family: Path, seed: int) -> tuple[float, Usage]:
    """The test score of the plain script."""
    replies, usage = run_module(baselines.__name__, "plain_peft", family, 1, seed)
    task = baselines.read_task(str(family))
    pairs = zip(task.splits.test, replies, strict=True)
    return sum(task.score(*pair) for pair in pairs) / len(replies), usage


def _compare_scoring(work: Path, family: Path, repeats: int) -> None:
    runs: dict[str, list[tuple[Any, Usage]]] = defaultdict(list)
    for repeat, way in in_turns(list(_SCORERS), repeats):
        given = scorers.__name__, way, family, family.with_suffix(".model")
        runs[way].append(kept(work / f"scoring-{way}-{repeat}.json", run_module, *given))
    seconds = {way: [found["seconds"] for found, _ in each] for way, each in runs.items()}
    print_table(
        ("Scoring the test rows", "Core-seconds", "Times ours", "GB"),
        [
            (
                name,
                listed(seconds[way], 1),
                ratio(seconds[way], seconds["built_in"]),
                gigabytes([usage for _, usage in runs[way]]),
            )
            for way, name in _SCORERS.items()
        ],
    )
    replies = [found["replies"] for each in runs.values() for found, _ in each]
    if differing := sum(len(set(row)) > 1 for row in zip(*replies, strict=True)):
        sys.exit(f"{differing} of the {len(replies[0])} replies differ")
    print(f"All {len(replies[0])} replies are the same.")


if __name__ == "__main__":
    run_part(main, __doc__)
