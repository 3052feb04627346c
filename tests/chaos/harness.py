"""Runs one training run to its end while injecting faults into it, one at a time."""

import json
import math
import os
import random
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.chaos import saboteur
from tests.chaos.faults import Fault, Target
from tests.support.command import Command, command_words, started, survivors
from tests.support.loopback import planted_keys

_FINISHED_WORK = re.compile(
    r"^jobs/\w+$|^store/baselines/|[-/](sampled|verdict|score|result|update)\."
)
_ON_A_POD = re.compile(r"^jobs/\w+$|^store/baselines/|/score\.")
_IN_A_SANDBOX = re.compile(r"^jobs/\w+$|-verdict\.")
_WORDS = saboteur.MODULES | {"server": "start-dev", "fork server": "trainsmith.utils.fork_server"}
_SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
_LONGEST_SILENCE_SECONDS = 300


@dataclass(frozen=True)
class Entry:
    time: float
    pid: int
    role: str
    path: str


@dataclass(frozen=True)
class Strike:
    """`recovery` runs from the fault's end to the next result that needed what was struck."""

    fault: Fault
    recovery: float


class Harness:
    def __init__(self, folder: Path, arguments: Sequence[str]) -> None:
        self.home, self._control = folder.resolve() / "home", folder.resolve() / "control"
        # At the usual pace these jobs, which last seconds, would save nothing.
        self._arguments = (*arguments, "--set=checkpoints.job_seconds=0")
        self._commands = ExitStack()
        self._command: Command
        self._known: set[psutil.Process] = set()
        self._looked_at = 0.0
        self.strikes: list[Strike] = []
        self.orphans: list[str] = []
        for name in (saboteur.TRAPS, saboteur.SPRUNG):
            (self._control / name).mkdir(parents=True)
        (self._control / saboteur.JOURNAL).touch()
        shutil.copy(saboteur.__file__, self._control / "sitecustomize.py")

    def journal(self) -> list[Entry]:
        lines = (self._control / saboteur.JOURNAL).read_text().split("\n")[:-1]
        return [Entry(**json.loads(line)) for line in lines]

    def run(self, faults: Sequence[Fault], seed: int, report: Callable[[Strike], None]) -> None:
        """A trap stays armed until its moment comes, while the faults after it go ahead."""
        rng, waiting = random.Random(seed), list(enumerate(faults))
        with self._commands:
            self._start()
            # The first checkpoint is saved as later ones are, and is no update.
            self._wait(lambda: any(entry.path.endswith("/start.json") for entry in self.journal()))
            while not self._ended():
                (self._control / saboteur.TOKEN).touch()
                while waiting and waiting[0][1].point:
                    self._arm(*waiting.pop(0))
                due = time.monotonic() + rng.uniform(0, 1.5)
                if struck := self._next_strike(faults, waiting, due):
                    self.strikes.append(self._recover(*struck))
                    report(self.strikes[-1])
            self._command.finish()
            self._count_orphans()

    def _arm(self, number: int, fault: Fault) -> None:
        assert fault.point
        trap = {"side": fault.point.side, "pattern": fault.point.pattern, "role": fault.target}
        (draft := self._control / "draft").write_text(
            json.dumps(trap | {"nth": fault.point.nth, "signal": _SIGNALS[fault.action]})
        )
        draft.rename(self._control / saboteur.TRAPS / f"{number}.json")

    def _next_strike(
        self, faults: Sequence[Fault], waiting: list[tuple[int, Fault]], due: float
    ) -> tuple[Fault, list[psutil.Process]] | None:
        """The fault and its victims, once a trap has sprung or we have struck. None at the end."""
        found: list[tuple[Fault, list[psutil.Process]]] = []

        def struck() -> bool:
            for sprung in (self._control / saboteur.SPRUNG).iterdir():
                number, pid = map(int, sprung.name.split("-"))
                sprung.unlink()
                found.append((faults[number], [p for p in self._known if p.pid == pid]))
                return True
            if not waiting or time.monotonic() < due:
                return False
            victims = self._processes((fault := waiting[0][1]).target)
            if victims or fault.target == "store":
                with suppress(FileNotFoundError):
                    (self._control / saboteur.TOKEN).unlink()
                    self._strike(waiting.pop(0)[1], victims)
                    found.append((fault, victims))
            return bool(found)

        self._wait(struck)
        return found[0] if found else None

    def _strike(self, fault: Fault, victims: list[psutil.Process]) -> None:
        if fault.target == "store":
            (self._control / fault.action).touch()
        elif fault.action == "interrupt":
            _send(victims, signal.SIGINT)
        else:
            _send(victims, _SIGNALS.get(fault.action, signal.SIGKILL))

    def _recover(self, fault: Fault, victims: list[psutil.Process]) -> Strike:
        if fault.seconds == math.inf:
            # The product alone must find out, and replace them.
            self._wait(lambda: len(survivors(victims, 0)) < len(victims))
        elif fault.seconds:
            time.sleep(fault.seconds)
            (self._control / fault.action).unlink(missing_ok=True)
        _send(victims if fault.action == "freeze" else (), signal.SIGCONT)
        over, gone = time.time(), {process.pid for process in victims}
        if fault.target in {"command", "everything"} and fault.action != "freeze":
            self._restart(fault)

        def resumed(entry: Entry) -> bool:
            if fault.seconds:
                return entry.time > over
            # What was in flight may still land, just after the blow and without its victim.
            if entry.time < over + 1.5 or entry.pid in gone:
                return False
            if fault.target in {"job", "sandbox parents"}:
                return bool(_IN_A_SANDBOX.search(entry.path))
            if fault.target == "runners":
                return entry.role != "command" and bool(_ON_A_POD.search(entry.path))
            return fault.target not in {"models", "fork server"} or entry.role == "models"

        self._wait(
            lambda: any(resumed(e) and _FINISHED_WORK.search(e.path) for e in self.journal())
        )
        return Strike(fault, time.time() - over)

    def _restart(self, fault: Fault) -> None:
        """As the user would, with the same command."""
        status = self._command.process.wait()
        if fault.action == "interrupt" and status not in {0, 130}:
            raise RuntimeError(f"Ctrl-C gave status {status}:\n{self._command.output}")
        self._count_orphans()
        if fault.action == "wipe":
            shutil.rmtree(self.home / "temporal")
        self._start()

    def _start(self) -> None:
        path = os.pathsep.join(filter(None, [str(self._control), os.environ.get("PYTHONPATH")]))
        variables = {saboteur.VARIABLE: str(self._control), "PYTHONPATH": path, **planted_keys()}
        self._command = self._commands.enter_context(
            started(self.home, *self._arguments, **variables)
        )

    def _count_orphans(self) -> None:
        left, self._known = survivors(self._known), set()
        self.orphans += [str(process) for process in left]
        _send(left, signal.SIGKILL)

    def _ended(self) -> bool:
        sprung = any((self._control / saboteur.SPRUNG).iterdir())
        return self._command.process.poll() is not None and not sprung

    def _wait(self, condition: Callable[[], bool]) -> None:
        """Until it holds, or the command has ended by itself."""
        since = time.time()
        while True:
            if time.monotonic() > self._looked_at + 0.5:
                self._looked_at = time.monotonic()
                self._known.update(self._command.tree())
            ended = self._command.process.poll() is not None
            if condition() or ended:
                return
            if time.time() - since > _LONGEST_SILENCE_SECONDS:
                work = [e.time for e in self.journal() if _FINISHED_WORK.search(e.path)]
                if since == (since := max([since, *work])):
                    raise RuntimeError(f"the run is stuck:\n{self._command.output}")
            time.sleep(0.1)

    def _processes(self, target: Target) -> list[psutil.Process]:
        """The command's own descendants, and no others."""
        self._known.update(tree := self._command.tree())
        if target in {"everything", "command", "store"}:
            return {"everything": tree, "command": tree[:1]}.get(target, [])
        word = _WORDS.get(target, "trainsmith.sandbox.zygote")
        named = [process for process in tree if _runs(process, word)]
        if target in {"job", "sandbox parents"}:
            forked = {child for parent in named for child in _children(parent)}
            return [process for process in named if (process in forked) == (target == "job")]
        return named


def _runs(process: psutil.Process, word: str) -> bool:
    with suppress(psutil.Error):
        return word in command_words(process)
    return False


def _children(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children()
    return []


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
