"""The owner's handle on a child of the nursery, with as much of `Popen` as we use."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from trainsmith.utils.processes import Stopwatch, is_alive

_VANISH_SECONDS = 2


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
