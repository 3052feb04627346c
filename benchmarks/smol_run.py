"""The outer loop on pretrained models and public data: killed once, and resumed.

It prints each step's reward and validity, and the share of jobs that differ from the starting
one. It works in `--work`, so the same command goes on where it was stopped.
"""

import argparse
import csv
import json
import random
from pathlib import Path
from statistics import fmean

from benchmarks.public_data import TASKS
from tests.support.command import started, trainsmith
from tests.support.evidence import finished_work, work_begun
from trainsmith.episode.breakdown import interval
from trainsmith.jobs.sft_job import starting_job
from trainsmith.results.study.comparison import means
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.run import Run, record_slot
from trainsmith.runs.scores import mean
from trainsmith.sandbox.folders import CONFIG
from trainsmith.store.home import Home
from trainsmith.tasks.copies import look_in
from trainsmith.utils.toml import parse_toml
from trainsmith.utils.words import number
from trainsmith_cli.output.text import table

NAME = "smol"


def main() -> None:
    """Do the run, and print its status and its figures by step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".trainsmith/smol-run"))
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int, default=300, help="of each training file")
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    home = Home(work / "home")
    families = ",".join(str(_family(name, arguments.rows, home)) for name in TASKS)
    command = ["run", "--preset=smol", f"--set=tasks.families={families}", "--seed=0"]
    command.append(f"--steps={arguments.steps}")
    look_in(home.store)
    if not record_slot(home.store, NAME).find():
        _kill_in_the_second_step(home, command)
    before, begun = finished_work(Run(home.store, NAME)), work_begun(home.path)
    with started(home.path, *command) as resumed:
        resumed.finish()
    again = before & set(work_begun(home.path) - begun)
    print(trainsmith(home.path, "status", NAME).stdout)
    print(f"Of {len(before)} turns and jobs finished before resuming, {len(again)} were redone.\n")
    print(_curve(Run(home.store, NAME)))


def _family(name: str, rows: int, home: Home) -> Path:
    """On a random sample of rows, since a file may be sorted by label."""
    source, family = TASKS[name].file("train"), home.path.with_name(f"{name}.toml")
    if not family.exists():
        with source.open(encoding="utf-8", newline="") as file:
            every = list(csv.DictReader(file) if source.suffix == ".csv" else map(json.loads, file))
        sample = family.with_suffix(".json")
        sample.write_text(json.dumps(random.Random(0).sample(every, rows)))
        trainsmith(home.path, *TASKS[name].family_new(family, sample)).check_returncode()
    return family


def _kill_in_the_second_step(home: Home, command: list[str]) -> None:
    def half_done() -> bool:
        exists = record_slot(home.store, NAME).find()
        return bool(exists) and len(Run(home.store, NAME).results(1)) >= 3

    with started(home.path, *command) as first:
        first.wait_until(half_done, seconds=7200, pause=2)
        first.kill_all()


def _curve(run: Run) -> str:
    steps = {str(step): run.step(step) for step in range(run.steps_done)}
    steps["all"] = [episode for episodes in steps.values() for episode in episodes]
    rows = []
    for step, episodes in steps.items():
        results = [episode.result.read() for episode in episodes]
        found = means(results)
        reward, valid = found["reward"], found["validity"]
        edited = [_differs(e) for e, r in zip(episodes, results, strict=True) if r.validation]
        rows.append(
            [
                step,
                len(results),
                _within(reward.mean, reward.low, reward.high),
                _within(valid.mean, *interval(valid.mean or 0, valid.n)),
                number(mean(result.post for result in results)),
                f"{sum(edited)} of {len(edited)} ({fmean(edited or [0]):.2f})",
            ]
        )
    return table(("step", "episodes", "reward (95%)", "validity (95%)", "post", "differ"), rows)


def _differs(episode: StoredEpisode) -> bool:
    """In its values, so that an edit of spacing does not count."""
    start = starting_job(episode.assignment.task, episode.assignment.config) or {}
    return parse_toml(episode.round(0).job.files[CONFIG]) != parse_toml(start[CONFIG])


def _within(value: float | None, low: float | None, high: float | None) -> str:
    return f"{number(value)} ({number(low)} to {number(high)})"


if __name__ == "__main__":
    main()
