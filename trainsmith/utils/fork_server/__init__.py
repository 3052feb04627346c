"""A process that imports torch once, and forks the model worker and local runners from itself.

Each would otherwise spend seconds on the same imports, at its start and after every crash. The
nursery holds no key: a child gets its environment after the fork. Its children die with it.
"""

import json
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from trainsmith.utils.fork_server.forked import Forked
from trainsmith.utils.keys import without_keys
from trainsmith.utils.processes import Process, repeatable_environment, start_module

# Its imports are slow on a cold disk.
_START_SECONDS, _ANSWER_SECONDS = 600, 30
# An import may open a GPU's driver, which a forked process cannot use. NVIDIA's, AMD's and WSL's.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# glibc would give a hosted agent's threads a heap each, and none reuses another's memory.
FEW_HEAPS = {"MALLOC_ARENA_MAX": "2"}


def can_fork() -> bool:
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DEVICES)


class Nursery:
    """Any number of threads may share it. It starts again when it is needed and has died."""

    def __init__(self, modules: Sequence[str], log: Path) -> None:
        self._modules, self._log = modules, log
        self._lock = threading.RLock()
        self._running: tuple[Process, socket.socket] | None = None
        self._children: list[Forked] = []

    def __enter__(self) -> Self:
        if can_fork():
            self._warm()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._running:
                process, control = self._running
                process.kill()
                process.wait()
                control.close()
                self._running = None

    def start(
        self,
        module: str,
        arguments: Sequence[str],
        descriptor: int,
        log: Path,
        environment: Mapping[str, str],
    ) -> Process:
        """As `start_module`, which it calls where it cannot fork. It does not wait."""
        if not can_fork():
            return start_module(module, arguments, descriptor, log, environment)
        request = json.dumps([module, list(arguments), dict(environment)]).encode() + b"\n"
        lifeline, far_end = socket.socketpair()
        with self._lock, far_end, log.open("ab") as output:
            process, control = self._warm()
            # If it has just died, the child is seen to have ended.
            with suppress(OSError):
                socket.send_fds(control, [b"."], [far_end.fileno(), output.fileno(), descriptor])
            self._children.append(child := Forked(lifeline, request, self._patience, process.kill))
            return child

    def _patience(self) -> float:
        return _ANSWER_SECONDS if any(child.born for child in self._children) else _START_SECONDS

    def _warm(self) -> tuple[Process, socket.socket]:
        if self._running is None or self._running[0].poll() is not None:
            self.__exit__()
            control, remote = socket.socketpair()
            with remote:
                self._running, self._children = (self._launch(remote), control), []
        return self._running

    def _launch(self, control: socket.socket) -> Process:
        environment = FEW_HEAPS | without_keys(repeatable_environment())
        return start_module(
            __name__, [",".join(self._modules)], control.fileno(), self._log, environment
        )
