"""A nano step through Temporal and from a plain loop, each undisturbed and under five kills."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.command import Command, environment, started, survivors
from trainsmith.processes import repeatable_environment
from trainsmith.runs import open_run

SEED, REPEATS = 0, 2
# How many episodes have ended at each kill.
MOMENTS = (6, 13, 20, 27, 34)
EVERYTHING = "everything"
ONE_OF_EACH = ("workers.models", "trainsmith.runner", "start-dev", EVERYTHING, "workers.models")
_STEP = "store/runs/nano/steps/000"


def main(repeats: int = REPEATS, kills: bool = True) -> None:
    """The two take turns at going first, since a shared machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        homes = (Path(folder, str(number)) for number in range(100))
        times: dict[Callable[[Path], float], list[float]] = {plain: [], durable: []}
        for repeat in range(repeats):
            for way in list(times)[:: -1 if repeat % 2 else 1]:
                times[way].append(way(next(homes)))
        base = fmean(times[plain])
        print("| Step | Seconds | Ratio |\n|---|---|---|")
        _row("Plain loop", times[plain], base)
        _row("Temporal", times[durable], base)
        if kills:
            _row("Temporal, 5 kills of mixed kinds", [durable(next(homes), ONE_OF_EACH)], base)
            _row("Temporal, 5 kills of everything", [durable(next(homes), [EVERYTHING] * 5)], base)
            _row("Plain loop, 5 kills", [plain(next(homes), MOMENTS)], base)
            _row("For scale: one start of the model worker's imports", [_imports()], base)
        first, *others = (open_run("nano", home) for home in Path(folder).iterdir())
        if any(
            (o.episodes(), o.checkpoint(1)) != (first.episodes(), first.checkpoint(1))
            for o in others
        ):
            raise SystemExit("they did not all end with the same episodes and adapter")
        print("All ended with the same episodes and the same adapter.")


def durable(home: Path, victims: Sequence[str] = ()) -> float:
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
        command.finish()
    return seconds


def plain(home: Path, moments: Sequence[int] = ()) -> float:
    """After a kill it keeps the baselines, and begins the step again."""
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


def _imports() -> float:
    code = "from workers.queues import *; import_models(MODEL_QUEUES); import os; os._exit(0)"
    began = time.monotonic()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.monotonic() - began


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
