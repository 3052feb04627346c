"""`teach sft` with its defaults on two public data sets, beside the simple baselines.

Each finished measurement is kept in `--work`, so the same command goes on where it was stopped.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.public_data import TASKS
from benchmarks.teach.baselines import MODEL, PEFT_EPOCHS, SHOTS, read_task
from benchmarks.usage import Usage, kept, measured
from tests.support.command import PROGRAM, environment, trainsmith
from tests.support.serving import missing
from trainsmith.episode.breakdown import interval
from trainsmith.tasks.data.task import DataTask
from trainsmith_cli.output.text import table

WAYS = {
    "teach": "teach sft",
    "in_transformers": "its folder, in transformers",
    "in_llama_cpp": "its folder, as Q8_0 in llama-server",
    "plain_peft": f"plain PEFT, {PEFT_EPOCHS} epochs",
    "few_shot": f"{SHOTS} examples in the prompt",
    "tf_idf": "TF-IDF and logistic regression",
}


def main() -> None:
    """Print a table of scores and costs for each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".trainsmith/teach-benchmark"))
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--way", choices=WAYS, action="append")
    arguments = parser.parse_args()
    for name in arguments.task or TASKS:
        (work := arguments.work.resolve() / name).mkdir(parents=True, exist_ok=True)
        if not (family := work / f"{name}.toml").exists():
            trainsmith(work / "home", *TASKS[name].family_new(family)).check_returncode()
        task = read_task(str(family))
        rows = [row for way in arguments.way or WAYS for row in _rows(way, task, family)]
        print(f"\n{TASKS[name].folder}: {len(task.splits.test)} test rows, {MODEL}")
        header = ("way", "score", "95% interval", "exact", "seconds", "CPU seconds", "GB")
        print(table(header, rows), flush=True)
    print(f"\nOn {psutil.cpu_count()} cores. GB is the peak PSS of all of a way's processes.")


def _rows(way: str, task: DataTask, family: Path) -> Iterator[list[object]]:
    rows = task.splits.test
    if way == "tf_idf" and not task.scorer.labels:
        return
    if way == "in_llama_cpp" and (reason := missing()):
        print(f"Not served: {reason}.")
        return
    found, usage = kept(family.with_name(f"{way}.json"), _measure, way, family)
    if way == "teach":
        best = found["best"]
        yield ["untrained", *_score(best["fresh_untrained"][MODEL], len(rows)), *"----"]
        yield [WAYS[way], *_score(best["fresh"], len(rows)), "-", *_cost(usage)]
        return
    pairs = list(zip(rows, found, strict=True))
    score = sum(task.score(row, reply) for row, reply in pairs) / len(rows)
    exact = sum(_is_exact(row.right_reply, reply) for row, reply in pairs) / len(rows)
    yield [WAYS[way], *_score(score, len(rows)), f"{exact:.4f}", *_cost(usage)]


def _measure(way: str, family: Path) -> tuple[Any, Usage]:
    work = family.parent
    model = str(work / "model")
    if way == "teach":
        if (work / "home/store").exists():
            raise SystemExit(f"a resumed teach would seem faster than it is; delete {work}")
        command = [PROGRAM, "teach", "sft", f"--family={family}", "--out", model, "--json"]
    else:
        command = [sys.executable, "-m", "benchmarks.teach.baselines", way, str(family)]
        command += [model] if way.startswith("in_") else []
    output, usage = measured(command, environment(work / "home"))
    return json.loads(output), usage


def _is_exact(answer: str, reply: str) -> bool:
    """The same text or the same JSON value, with none of the scorer's leniency."""
    with suppress(ValueError):
        return bool(json.loads(answer) == json.loads(reply))
    return answer == reply.strip()


def _score(score: float, items: int) -> tuple[str, str]:
    return f"{score:.4f}", "{:.3f} to {:.3f}".format(*interval(score, items))


def _cost(usage: Usage) -> tuple[str, ...]:
    return f"{usage.seconds:.0f}", f"{usage.cpu_seconds:.0f}", f"{usage.bytes / 1e9:.2f}"


if __name__ == "__main__":
    main()
