"""A step through Temporal and from a plain loop: `nano`, `nano` under five `kills`, and `smol`.

A time runs from the process's start to the stored update. The plain loop uses the same runners and
store, and keeps its baselines after a kill. The kills fall when 6, 13, 20, 27 and 34 episodes have
ended. In a nano step both cores are full nearly throughout, so Temporal's CPU time adds to the
step's. Each turn has its own activity, so that any worker can take it and the web UI shows it. The
`smol` step is the preset's own, on the quickstart's rows. Memory is the peak of all processes' PSS.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.speed.comparison import in_turns, listed, print_table, ratio
from benchmarks.usage import SAMPLE_SECONDS
from tests.support.command import Command, environment, memory_of, started, survivors, trainsmith
from trainsmith.runs.run import open_run
from trainsmith.settings import load_config
from trainsmith.utils.processes import repeatable_environment

PARTS = ("nano", "kills", "smol")
REPEATS, TARGETS = {"nano": 3, "smol": 2}, {"nano": 1.35, "smol": 1.05}
# How many episodes have ended at each kill.
MOMENTS = (6, 13, 20, 27, 34)
EVERYTHING = "everything"
MODELS, RUNNER, SERVER = "workers.models", "trainsmith.runner", "start-dev"
WORKERS = (MODELS, RUNNER, MODELS, RUNNER, MODELS)
ONE_OF_EACH = (MODELS, RUNNER, SERVER, EVERYTHING, MODELS)
_NAME, _PLAIN, _TEMPORAL = "step", "Plain loop", "Temporal"
_STEP = f"store/runs/{_NAME}/steps/000"
_BIKES = Path(__file__).parents[2] / "docs/examples/bikes"
_LONGEST_SECONDS = 7200
_LOAD = "import sys, trainsmith.models.loading as m; [m.load_model(n) for n in sys.argv[1:]]"


@dataclass
class Measured:
    """One step. `server_seconds` is the CPU time of Temporal's server."""

    seconds: float = 0
    peak_bytes: int = 0
    server_seconds: float = 0


Way = Callable[[Path, Sequence[str]], Measured]


def main(parts: Sequence[str], repeats: int | None, overrides: Sequence[str]) -> None:
    """Print a table for each preset that `parts` call for."""
    with tempfile.TemporaryDirectory() as name:
        if "nano" in parts or "kills" in parts:
            compare("nano", Path(name), overrides, repeats, kills="kills" in parts)
        if "smol" in parts:
            compare("smol", Path(name), [_bikes(Path(name)), *overrides], repeats, kills=False)


def compare(
    preset: str, folder: Path, overrides: Sequence[str], repeats: int | None, kills: bool
) -> None:
    """Print each way's seconds for a step, and check that all did the same work."""
    settings = [f"preset={preset}", "seed=0", "steps=1", *overrides]
    # So that the first way pays for no download and no cold disk.
    models = load_config(None, settings).job.base_models
    subprocess.run([sys.executable, "-c", _LOAD, *models], check=True)
    ways: dict[str, Way] = {_PLAIN: plain, _TEMPORAL: durable}
    slow_ways: dict[str, Way] = {}
    if kills:
        ways["Temporal, 5 kills of a worker or a runner"] = partial(durable, victims=WORKERS)
        ways["Temporal, 5 kills of mixed kinds"] = partial(durable, victims=ONE_OF_EACH)
        slow_ways["Temporal, 5 kills of everything"] = partial(durable, victims=[EVERYTHING] * 5)
        slow_ways["Plain loop, 5 kills"] = partial(plain, moments=MOMENTS)
    order = [name for _, name in in_turns(list(ways), repeats or REPEATS[preset])] + [*slow_ways]
    ways |= slow_ways
    found: dict[str, list[Measured]] = {name: [] for name in ways}
    homes = [folder / f"{preset}-{number}" for number in range(len(order))]
    for name, home in zip(order, homes, strict=True):
        found[name].append(step := ways[name](home, settings))
        print(f"{preset}, {name}: {step.seconds:.1f} s", file=sys.stderr, flush=True)
    rows = [_row(name, steps, found[_PLAIN]) for name, steps in found.items()]
    print_table((f"A `{preset}` step", "Seconds", "Ratio", "GB"), rows)
    server = fmean(step.server_seconds for step in found[_TEMPORAL])
    print(f"Temporal's target is {TARGETS[preset]}. Its server took {server:.1f} s of CPU.")
    first, *others = map(_work, homes)
    if any(other != first for other in others):
        raise SystemExit("they did not all end with the same episodes and adapter")
    print("All ended with the same episodes and the same adapter.", flush=True)


def durable(home: Path, settings: Sequence[str], victims: Sequence[str] = ()) -> Measured:
    """The step through `trainsmith run`. A command that is killed is typed again."""
    watch, flags = _Watch(), [f"--set={setting}" for setting in settings]
    with ExitStack() as commands:

        def start() -> Command:
            return commands.enter_context(started(home, "run", f"--name={_NAME}", *flags))

        command = start()
        for moment, victim in zip(MOMENTS, victims, strict=False):
            watch.until(_ended(home, moment), command.process, lambda: _output(home))
            if victim == EVERYTHING:
                command.kill_all()
                command = start()
            else:
                command.child(victim).kill()
        watch.until((home / _STEP / "update.json").exists, command.process, lambda: _output(home))
        with suppress(LookupError, psutil.Error):
            watch.step.server_seconds = sum(command.child(SERVER).cpu_times()[:2])
        command.finish()
    return watch.step


def plain(home: Path, settings: Sequence[str], moments: Sequence[int] = ()) -> Measured:
    """The step in a plain loop. A kill loses all of it but the baselines."""
    watch = _Watch()
    command = [sys.executable, "-m", "benchmarks.speed.plain_loop", _NAME, *settings]
    for moment in (*moments, None):
        reached = (home / _STEP / "update.json").exists if moment is None else _ended(home, moment)
        process = psutil.Popen(command, env={**repeatable_environment(), **environment(home)})
        watch.until(reached, process, lambda: "The plain loop's error is above.")
        tree = process.children(recursive=True)
        if moment is not None:
            process.kill()
        process.wait()
        survivors(tree)
        for lost in () if moment is None else (_STEP, "jobs"):
            shutil.rmtree(home / lost)
    return watch.step


class _Watch:
    """Times a step from now, and samples its processes' memory."""

    def __init__(self) -> None:
        self.step = Measured()
        self._began = self._sampled = time.monotonic()

    def until(
        self, reached: Callable[[], bool], process: psutil.Popen, why: Callable[[], str]
    ) -> None:
        while not reached():
            if process.poll() is not None or time.monotonic() > self._began + _LONGEST_SECONDS:
                raise RuntimeError(f"the step did not get that far.\n{why()}")
            if time.monotonic() >= self._sampled + SAMPLE_SECONDS:
                self._sampled = time.monotonic()
                self.step.peak_bytes = max(self.step.peak_bytes, memory_of(process))
            time.sleep(0.05)
        self.step.seconds = time.monotonic() - self._began


def _bikes(folder: Path) -> str:
    """Make the quickstart's family, and return the setting that plays it."""
    files = f"--questions={_BIKES / 'train.csv'}", f"--test={_BIKES / 'test.csv'}"
    words = "family", "new", str(folder / "bikes"), "--description=Name the topic of the message."
    trainsmith(folder / "home", *words, *files).check_returncode()
    return f"tasks.families={folder / 'bikes.toml'}"


def _work(home: Path) -> object:
    run = open_run(_NAME, home)
    return [episode.result.find() for episode in run.to_play(0)], run.checkpoint(1)


def _output(home: Path) -> str:
    return max(home.glob("output-*.txt")).read_text()


def _ended(home: Path, episodes: int) -> Callable[[], bool]:
    return lambda: len(list(home.glob(f"{_STEP}/*/result.json"))) >= episodes


def _row(name: str, steps: list[Measured], base: list[Measured]) -> tuple[str, ...]:
    """A way that ran once is held against the plain loop's mean."""
    seconds, others = ([step.seconds for step in each] for each in (steps, base))
    times = ratio(seconds, others if len(steps) == len(base) else [fmean(others)])
    return name, listed(seconds, 1), times, f"{max(step.peak_bytes for step in steps) / 1e9:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--repeats", type=int, help="default: 3 for nano, and 2 for smol")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    for unknown in set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; choose from {', '.join(PARTS)}")
    main(given.parts or PARTS, given.repeats, given.set)
