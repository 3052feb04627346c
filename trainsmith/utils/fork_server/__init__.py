"""A process that imports torch once, and forks the model worker and local runners from itself.

Each would otherwise spend seconds on the same imports, at its start and after every crash. This
module is the owner's side, and `__main__.py` is the server.

Unlike `multiprocessing`'s fork server, it holds no key, since a child gets its environment after
the fork. It dies with its owner, its children die with it, and it is replaced if it hangs.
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

from typing_extensions import override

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
_EXIT_SECONDS = 2


def can_fork() -> bool:
    """Whether children may be forked here: on Linux, with no GPU."""
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DEVICES)


class ForkServer:
    """A handle on the fork server, which has imported `modules`.

    Any number of threads may share it. It starts again when it is needed and has died.
    """

    def __init__(self, modules: Sequence[str], log: Path) -> None:
        self._modules, self._log = modules, log
        self._lock = threading.RLock()
        self._running: tuple[Process, socket.socket] | None = None
        self._children: list[Forked] = []

    def __enter__(self) -> Self:
        if can_fork():
            self._ensure_running()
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
        """Start `module` as `start_module` does, but by forking where that can be done."""
        if not can_fork():
            return start_module(module, arguments, descriptor, log, environment)
        request = json.dumps([module, list(arguments), dict(environment)]).encode() + b"\n"
        channel, far_end = socket.socketpair()
        with self._lock, far_end, log.open("ab") as output:
            process, control = self._ensure_running()
            # If it has just died, the child is seen to have ended.
            with suppress(OSError):
                socket.send_fds(control, [b"."], [far_end.fileno(), output.fileno(), descriptor])
            self._children.append(child := Forked(channel, request, self._timeout, process.kill))
            return child

    def _timeout(self) -> float:
        return _ANSWER_SECONDS if any(child.started for child in self._children) else _START_SECONDS

    def _ensure_running(self) -> tuple[Process, socket.socket]:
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


class Forked(Process):
    """A handle on a child of the fork server.

    The child writes its id on `channel`, reads `request`, and holds `channel` open until it is
    gone. One that exits by itself has the status 0, and any other that of SIGKILL. If no id comes
    within `timeout()` seconds, `on_timeout` is called.
    """

    def __init__(
        self,
        channel: socket.socket,
        request: bytes,
        timeout: Callable[[], float],
        on_timeout: Callable[[], None],
    ) -> None:
        self._channel, self._lock = channel, threading.Lock()
        self._pid: int | None = None
        self._status, self._unwanted = -int(signal.SIGKILL), False
        self._pid_known, self._ended = threading.Event(), threading.Event()
        arguments = (request, timeout, on_timeout)
        threading.Thread(target=self._follow, args=arguments, name="forked", daemon=True).start()

    @property
    def started(self) -> bool:
        """Whether it has been forked."""
        return self._pid is not None

    @property
    @override
    def pid(self) -> int:
        """Its process id. This waits until the fork server has done its imports."""
        self._pid_known.wait()
        if self._pid is None:
            raise ChildProcessError("the fork server ended, or hung, before it forked this process")
        return self._pid

    @override
    def poll(self) -> int | None:
        return self._status if self._ended.is_set() else None

    @override
    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(str(self._pid), timeout or 0)
        return self._status

    @override
    def terminate(self) -> None:
        self._send(signal.SIGTERM)

    @override
    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        with self._lock, suppress(OSError):
            self._unwanted = True
            if self._pid is None:
                self._channel.shutdown(socket.SHUT_RDWR)
            elif not self._ended.is_set():
                os.kill(self._pid, number)

    def _follow(
        self, request: bytes, timeout: Callable[[], float], on_timeout: Callable[[], None]
    ) -> None:
        try:
            with suppress(OSError):
                pid = self._read_pid(timeout, on_timeout)
                with self._lock:
                    self._pid = int(pid) if pid and not self._unwanted else None
                self._pid_known.set()
                if self._pid:
                    self._channel.settimeout(None)
                    self._channel.sendall(request)
                    while self._channel.recv(64):
                        self._status = 0
            # Its descriptors close a moment before it is gone.
            give_up = time.monotonic() + _EXIT_SECONDS
            while self._pid and is_alive(self._pid) and time.monotonic() < give_up:
                time.sleep(0.01)
        finally:
            with self._lock:
                self._channel.close()
                self._ended.set()
            self._pid_known.set()

    def _read_pid(self, timeout: Callable[[], float], on_timeout: Callable[[], None]) -> bytes:
        waiting = Stopwatch(longest_gap=2)
        self._channel.settimeout(1)
        while waiting.seconds() < timeout():
            with suppress(TimeoutError):
                return self._channel.recv(64)
        on_timeout()
        return b""
