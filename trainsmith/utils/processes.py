"""Child processes that cannot outlive their owner, even if it is killed with SIGKILL."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

# Linux sends the death signal when the parent *thread* ends, so one lasting thread starts them all.
_STARTER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="starter")

_TIE_TO_PARENT = """
import ctypes, os, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""

Child = subprocess.Popen[bytes]


class Process(Protocol):
    """The part of `Popen` that we use, which a child of the fork server has too."""

    @property
    def pid(self) -> int:
        """Its process id."""

    def poll(self) -> int | None:
        """Its exit status, or None while it runs."""

    def wait(self, timeout: float | None = None) -> int:
        """Wait for its exit status. Raises `subprocess.TimeoutExpired` after `timeout` seconds."""

    def terminate(self) -> None:
        """Send it SIGTERM."""

    def kill(self) -> None:
        """Send it SIGKILL."""


StartModule = Callable[[str, Sequence[str], int, Path, Mapping[str, str]], Process]


def start_child(command: Sequence[str], log: Path | None = None, **options: Any) -> Child:
    """Start a command that dies with this process, with its output appended to `log`.

    It has a session of its own, so that Ctrl-C reaches the owner alone, which stops it in order.
    """
    tied = [sys.executable, "-I", "-S", "-c", _TIE_TO_PARENT, str(os.getpid()), *command]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with log.open("ab") if log else nullcontext() as file:
        options |= {"stdout": file, "stderr": file} if file else {}
        return _STARTER.submit(lambda: Child(tied, **options)).result()


def start_module(
    module: str,
    arguments: Sequence[str],
    descriptor: int,
    log: Path,
    environment: Mapping[str, str],
) -> Process:
    """Start `python -m module` as a child.

    The child is handed `descriptor`, whose number there is its last argument.
    """
    command = python_module(module, *arguments, str(descriptor))
    return start_child(command, log, env=environment, pass_fds=[descriptor])


def die_with(parent: int) -> None:
    """Have Linux kill this forked process when `parent` ends."""
    ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def is_alive(pid: int) -> bool:
    """Whether a process of this machine exists and has not ended."""
    # Not at the top, as a sandbox's parent imports this module.
    import psutil

    try:
        process = psutil.Process(pid)
        # The first thread is a zombie while the others are still ending.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def stop_child(child: Process, grace_seconds: float = 5) -> None:
    """Terminate a child, kill it if it outlasts `grace_seconds`, and wait until it is gone."""
    child.terminate()
    try:
        child.wait(grace_seconds)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def python_module(module: str, *arguments: str) -> list[str]:
    """The command that runs a module with this Python.

    -P keeps a user's own `workers/` or `families/` folder from shadowing ours.
    """
    return [sys.executable, "-P", "-m", module, *arguments]


def repeatable_environment() -> Mapping[str, str]:
    """This process's variables, with those added that make a child's results repeatable."""
    return {
        **os.environ,
        "PYTHONHASHSEED": "0",
        "TOKENIZERS_PARALLELISM": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


@contextmanager
def starting_up() -> Iterator[None]:
    """Turn the garbage collector off for large imports, a quarter of whose time it would take.

    It leaves their objects alone afterwards too, so a forked child does not copy their pages.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def log_tail(log: Path, lines: int = 8) -> str:
    """The last lines of a log file."""
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


class Stopwatch:
    """Measures elapsed time, leaving out time in which this process was frozen or asleep.

    Read it at least every `longest_gap` seconds. What a gap has beyond that is added to `asleep`.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap, self._read_at = longest_gap, time.monotonic()
        self._awake = self.asleep = 0.0

    def seconds(self) -> float:
        """The time spent awake since it was made."""
        gap = (now := time.monotonic()) - self._read_at
        self._read_at = now
        self._awake += min(gap, self._longest_gap)
        self.asleep += max(0, gap - self._longest_gap)
        return self._awake
