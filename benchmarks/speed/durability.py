"""A nano step through Temporal and from a plain loop, each undisturbed and under five kills.

A time runs from the process's start to the stored update. The plain loop uses the same runners and
store, and keeps its baselines after a kill. The kills fall when 6, 13, 20, 27 and 34 episodes have
ended. Both cores are full nearly throughout, so Temporal's CPU time adds to the step's: the server
takes 14.9 s to record about 380 activities. Each turn has its own activity, so that any worker can
take it and the web UI shows it.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

import psutil

from tests.support.command import Command, environment, started, survivors
from trainsmith.runs.run import open_run
from trainsmith.utils.processes import repeatable_environment

SEED, REPEATS = 0, 3
# How many episodes have ended at each kill.
MOMENTS = (6, 13, 20, 27, 34)
EVERYTHING = "everything"
MODELS, RUNNER, SERVER = "workers.models", "trainsmith.runner", "start-dev"
WORKERS = (MODELS, RUNNER, MODELS, RUNNER, MODELS)
ONE_OF_EACH = (MODELS, RUNNER, SERVER, EVERYTHING, MODELS)
_STEP, _BASELINE = "store/runs/nano/steps/000", "Plain loop"


def main(repeats: int = REPEATS, kills: bool = True) -> None:
    """Print each way's seconds for a step.

    The ways take turns, in rounds that change direction, since a shared machine's speed drifts.
    """
    server_seconds: list[float] = []
    ways: dict[str, Callable[[Path], float]] = {
        _BASELINE: plain,
        "Temporal": partial(durable, note_server=server_seconds.append),
    }
    slow_ways: dict[str, Callable[[Path], float]] = {}
    if kills:
        ways["Temporal, 5 kills of a worker or a runner"] = partial(durable, victims=WORKERS)
        ways["Temporal, 5 kills of mixed kinds"] = partial(durable, victims=ONE_OF_EACH)
        slow_ways["Temporal, 5 kills of everything"] = partial(durable, victims=[EVERYTHING] * 5)
        slow_ways["Plain loop, 5 kills"] = partial(plain, moments=MOMENTS)
    order = [name for repeat in range(repeats) for name in list(ways)[:: -1 if repeat % 2 else 1]]
    ways |= slow_ways
    with tempfile.TemporaryDirectory() as folder:
        times: dict[str, list[float]] = {name: [] for name in ways}
        for number, name in enumerate([*order, *slow_ways]):
            times[name].append(ways[name](Path(folder, str(number))))
        base, server = fmean(times[_BASELINE]), fmean(server_seconds)
        print("| Step | Seconds | Ratio |\n|---|---|---|")
        for name, seconds in times.items():
            _row(name, seconds, base)
        share = server / (base * (os.cpu_count() or 1))
        print(f"The server took {server:.1f} s of CPU, {share:.2f} of all that the plain loop had.")
        first, *others = (open_run("nano", home) for home in Path(folder).iterdir())
        if any(
            (o.episodes(), o.checkpoint(1)) != (first.episodes(), first.checkpoint(1))
            for o in others
        ):
            raise SystemExit("they did not all end with the same episodes and adapter")
        print("All ended with the same episodes and the same adapter.")


def durable(
    home: Path, victims: Sequence[str] = (), note_server: Callable[[float], None] | None = None
) -> float:
    """Seconds from the command to the step's update. A command that is killed is typed again."""
    began = time.monotonic()
    with ExitStack() as commands:

        def start() -> Command:
            return commands.enter_context(started(home, "run", f"--seed={SEED}", "--steps=1"))

        command = start()
        for moment, victim in zip(MOMENTS, victims, strict=False):
            command.wait_until(_ended(home, moment))
            if victim == EVERYTHING:
                command.kill_all()
                command = start()
            else:
                command.child(victim).kill()
        command.wait_until((home / _STEP / "update.json").exists)
        seconds = time.monotonic() - began
        if note_server:
            note_server(sum(command.child(SERVER).cpu_times()[:2]))
        command.finish()
    return seconds


def plain(home: Path, moments: Sequence[int] = ()) -> float:
    """Seconds for the step in a plain loop. A kill loses all of it but the baselines."""
    began = time.monotonic()
    command = [sys.executable, "-m", "benchmarks.speed.plain_loop", str(SEED)]
    for moment in (*moments, None):
        reached = (home / _STEP / "update.json").exists if moment is None else _ended(home, moment)
        process = psutil.Popen(command, env={**repeatable_environment(), **environment(home)})
        while not reached():
            if process.poll() is not None:
                raise RuntimeError("the plain loop ended early")
            time.sleep(0.05)
        seconds, tree = time.monotonic() - began, process.children(recursive=True)
        if moment is not None:
            process.kill()
        process.wait()
        survivors(tree)
        for lost in () if moment is None else (_STEP, "jobs"):
            shutil.rmtree(home / lost)
    return seconds


def _ended(home: Path, episodes: int) -> Callable[[], bool]:
    return lambda: len(list(home.glob(f"{_STEP}/*/result.json"))) >= episodes


def _row(name: str, seconds: list[float], base: float) -> None:
    each = ", ".join(f"{one:.1f}" for one in seconds)
    print(f"| {name} | {each} | {fmean(seconds) / base:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--kills", action=argparse.BooleanOptionalAction, default=True)
    main(**vars(parser.parse_args()))
