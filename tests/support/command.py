"""Drives the real `trainsmith` command as a child process, in a home of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

PROGRAM = str(Path(sys.executable).with_name("trainsmith"))


def environment(home: Path) -> dict[str, str]:
    """Never the user's own server."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("TEMPORAL_")}
    return kept | {"TRAINSMITH_HOME": str(home)}


def tree_of(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def memory_of(process: psutil.Process, kind: str = "pss") -> int:
    """In bytes, summed over it and its children."""
    size = 0
    for each in tree_of(process):
        with suppress(psutil.Error):
            size += getattr(each.memory_full_info() if kind == "pss" else each.memory_info(), kind)
    return size


class Command:
    def __init__(self, home: Path, arguments: tuple[str, ...], variables: dict[str, str]) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self._output = home / f"output-{time.monotonic_ns()}.txt"
        with self._output.open("wb") as file:
            self.process = psutil.Popen(
                [PROGRAM, *arguments], env=environment(home) | variables, stdout=file, stderr=file
            )

    @property
    def output(self) -> str:
        return self._output.read_text()

    def tree(self) -> list[psutil.Process]:
        return tree_of(self.process)

    def child(self, module: str) -> psutil.Process:
        """The one that runs `module`."""
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                if module in command_words(process):
                    return process
        raise LookupError(f"no child runs {module}")

    def wait_until(
        self, condition: Callable[[], object], seconds: float = 400, pause: float = 0.05
    ) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the awaited moment never came:\n{self.output}")
            time.sleep(pause)

    def peak_memory(self) -> tuple[int, int]:
        """Watch until it ends. PSS and RSS in bytes, summed over the tree once a second."""
        proportional = resident = 0
        while self.process.poll() is None:
            proportional = max(proportional, memory_of(self.process))
            resident = max(resident, memory_of(self.process, "rss"))
            time.sleep(1)
        return proportional, resident

    def finish(self, status: int = 0) -> None:
        if (ended := self.process.wait()) != status:
            raise RuntimeError(f"it ended with status {ended}:\n{self.output}")

    def kill_all(self) -> None:
        """SIGKILL for the command, its server, its workers, its runners and their sandboxes."""
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@contextmanager
def started(home: Path, *arguments: str, **variables: str) -> Iterator[Command]:
    command = Command(home, arguments, variables)
    try:
        yield command
    finally:
        if command.process.poll() is None:
            command.kill_all()


def survivors(processes: Iterable[psutil.Process], seconds: float = 5) -> list[psutil.Process]:
    """Those that are still alive after `seconds`."""

    def lives(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while (processes := list(filter(lives, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(processes)


def trainsmith(home: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *arguments]
    return subprocess.run(command, env=environment(home), capture_output=True, text=True)


def logged(home: Path, event: str) -> list[dict[str, Any]]:
    lines = (line for log in home.glob("logs/*.log") for line in log.read_text().splitlines())
    return [json.loads(line) for line in lines if f'"event": "{event}"' in line]


def command_words(process: psutil.Process) -> list[str]:
    """A child of the fork server has its whole command in one string."""
    return " ".join(process.cmdline()).split()
