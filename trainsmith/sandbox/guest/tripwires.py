"""Stops the guest at the first forbidden act, naming the cause and the line.

None of this is the defence: job code can switch it off, and then meets the kernel's refusal or the
host's limits. It exists because verifiers would pass a refusal to the model as a tool's reply.
"""

import io
import json
import mmap
import os
import signal
import socket
import sys
from types import FrameType
from typing import Any, NoReturn

from trainsmith.errors import JobFault
from trainsmith.sandbox.confine import Confinement
from trainsmith.sandbox.guest import causes
from trainsmith.sandbox.guest.faults import Locator

_NETWORK_EVENTS = {"socket.connect", "socket.bind", "socket.getaddrinfo", "socket.gethostbyname"}
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"}
_FILE_EVENTS = {"open", "os.listdir", "os.scandir"}
# Libraries look in these and cope with a refusal, so only the job's own look-ups trip the wire.
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/dev/", "/usr/", "/var/", "/run/")
_SOURCE_READERS = {"tokenize", "linecache", "importlib._bootstrap_external", "zipimport"}


class Tripwires:
    """Hooks that notice a forbidden act or a passed limit, and report it to the host."""

    def __init__(self, channel: socket.socket, rules: Confinement) -> None:
        self._channel, self._rules = channel, rules
        self._locator = Locator(rules.folder)
        allowed = (rules.folder, os.devnull, *rules.readable)
        self._allowed = tuple(f"{path}/" for path in allowed)
        self._listable = tuple(f"{path}/" for path in rules.listable)
        self._exit = os._exit
        self._printed = 0
        # Freed first when stopping, so that there is room to report a lack of memory.
        self._reserve = mmap.mmap(-1, 8 * 2**20)

    def install(self) -> None:
        """Set the signal handlers, the counter of output and the audit hook."""
        signal.signal(signal.SIGXCPU, self._on_signal)
        signal.signal(signal.SIGALRM, self._on_signal)
        sys.stdout = sys.stderr = io.TextIOWrapper(
            _Sink(self), errors="replace", write_through=True
        )
        os._exit = lambda status: self._trip(causes.exited(status))
        sys.addaudithook(self._on_event)

    def stop(self, error: BaseException) -> NoReturn:
        """Report an error as the job's fault, and end the process."""
        self._reserve.close()
        if isinstance(error, MemoryError):
            error = JobFault(*causes.memory_limit(self._rules), *self._locator.error(error))
        elif isinstance(error, SystemExit):
            error = JobFault(*causes.exited(error.code or 0), *self._locator.error(error))
        report = {"fault": self._locator.describe(self._locator.fault(error))}
        self._channel.sendall(json.dumps(report).encode() + b"\n")
        self._exit(1)

    def count_output(self, size: int) -> None:
        """Count printed bytes, and stop the job once they pass its limit."""
        self._printed += size
        if self._printed > self._rules.output_bytes:
            self._trip(causes.output_limit(self._rules))

    def _trip(self, why: tuple[str, str], frame: FrameType | None = None) -> NoReturn:
        self.stop(JobFault(*why, *self._locator.here(frame)))

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        why = causes.cpu_limit if number == signal.SIGXCPU else causes.stalled
        self._trip(why(self._rules), frame)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _FILE_EVENTS:
            self._check_file(event, arguments, sys._getframe(1))
        elif event in _PROCESS_EVENTS:
            self._trip(causes.PROCESS)
        elif event in _NETWORK_EVENTS or (
            event == "socket.__new__" and arguments[1] != socket.AF_UNIX
        ):
            self._trip(causes.NETWORK)

    def _check_file(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        if isinstance(arguments[0], int) or caller.f_globals.get("__name__") in _SOURCE_READERS:
            return
        given = os.fsdecode(arguments[0] or ".")
        path = f"{os.path.realpath(given)}/"
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and given != os.devnull:
            self._trip(causes.READ_ONLY)
        if path.startswith(self._allowed) or (event != "open" and path.startswith(self._listable)):
            return
        libraries_look_here = path.startswith(_SYSTEM_FOLDERS) or given in sys.path
        if self._locator.job_file(caller.f_code.co_filename) or not libraries_look_here:
            self._trip(("file_access", f"{given} is outside the job, and cannot be read."))


class _Sink(io.BytesIO):
    """Counts what is printed, and keeps none of it."""

    def __init__(self, tripwires: Tripwires) -> None:
        super().__init__()
        self._tripwires = tripwires

    def write(self, data: Any) -> int:
        self._tripwires.count_output(len(data))
        return len(data)
