"""A process that imports torch once, and forks the model worker and local runners from itself.

Each would otherwise spend seconds on the same imports, at its start and after every crash. The
nursery holds no key: a child gets its environment after the fork. Its children die with it.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from trainsmith.utils.keys import without_keys
from trainsmith.utils.processes import (
    Process,
    Stopwatch,
    is_alive,
    repeatable_environment,
    start_module,
)

# Its imports are slow on a cold disk.
_START_SECONDS, _ANSWER_SECONDS = 600, 30
# An import may open a GPU's driver, which a forked process cannot use. NVIDIA's, AMD's and WSL's.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# glibc would give a hosted agent's threads a heap each, and none reuses another's memory.
FEW_HEAPS = {"MALLOC_ARENA_MAX": "2"}
_VANISH_SECONDS = 2


def can_fork() -> bool:
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DEVICES)


class ForkServer:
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


class Forked:
    """The child writes its id on `lifeline`, reads `request`, and holds it open until it is gone.

    One that leaves by itself has the status 0, and any other that of SIGKILL.
    """

    def __init__(
        self,
        lifeline: socket.socket,
        request: bytes,
        patience: Callable[[], float],
        on_silence: Callable[[], None],
    ) -> None:
        self._lifeline, self._lock = lifeline, threading.Lock()
        self._pid: int | None = None
        self._status, self._unwanted = -int(signal.SIGKILL), False
        self._settled, self._ended = threading.Event(), threading.Event()
        arguments = (request, patience, on_silence)
        threading.Thread(target=self._follow, args=arguments, name="forked", daemon=True).start()

    @property
    def born(self) -> bool:
        return self._pid is not None

    @property
    def pid(self) -> int:
        """Waits until the nursery has done its imports."""
        self._settled.wait()
        if self._pid is None:
            raise ChildProcessError("the nursery ended, or hung, before it had forked this process")
        return self._pid

    def poll(self) -> int | None:
        return self._status if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(str(self._pid), timeout or 0)
        return self._status

    def terminate(self) -> None:
        self._send(signal.SIGTERM)

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        with self._lock, suppress(OSError):
            self._unwanted = True
            if self._pid is None:
                self._lifeline.shutdown(socket.SHUT_RDWR)
            elif not self._ended.is_set():
                os.kill(self._pid, number)

    def _follow(
        self, request: bytes, patience: Callable[[], float], on_silence: Callable[[], None]
    ) -> None:
        try:
            with suppress(OSError):
                greeting = self._greeting(patience, on_silence)
                with self._lock:
                    self._pid = int(greeting) if greeting and not self._unwanted else None
                self._settled.set()
                if self._pid:
                    self._lifeline.settimeout(None)
                    self._lifeline.sendall(request)
                    while self._lifeline.recv(64):
                        self._status = 0
            # Its descriptors close a moment before it is gone.
            give_up = time.monotonic() + _VANISH_SECONDS
            while self._pid and is_alive(self._pid) and time.monotonic() < give_up:
                time.sleep(0.01)
        finally:
            with self._lock:
                self._lifeline.close()
                self._ended.set()
            self._settled.set()

    def _greeting(self, patience: Callable[[], float], on_silence: Callable[[], None]) -> bytes:
        waiting = Stopwatch(longest_gap=2)
        self._lifeline.settimeout(1)
        while waiting.seconds() < patience():
            with suppress(TimeoutError):
                return self._lifeline.recv(64)
        on_silence()
        return b""
