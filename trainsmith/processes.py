"""Child processes that cannot outlive their owner, even if it is killed with SIGKILL."""

import gc
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from os import environ, getpid
from pathlib import Path
from typing import Any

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


def start_child(command: Sequence[str], log: Path | None = None, **options: Any) -> Child:
    """In a session of its own, so that Ctrl-C reaches the owner alone, which stops it in order."""
    tied = [sys.executable, "-I", "-S", "-c", _TIE_TO_PARENT, str(getpid()), *command]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with log.open("ab") if log else nullcontext() as file:
        options |= {"stdout": file, "stderr": file} if file else {}
        return _STARTER.submit(lambda: Child(tied, **options)).result()


def stop_child(child: Child, grace_seconds: float = 5) -> None:
    child.terminate()
    try:
        child.wait(grace_seconds)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def python_module(module: str, *arguments: str) -> list[str]:
    """-P keeps a user's own `workers/` or `families/` folder from shadowing ours."""
    return [sys.executable, "-P", "-m", module, *arguments]


def repeatable_environment() -> Mapping[str, str]:
    return {
        **environ,
        "PYTHONHASHSEED": "0",
        "TOKENIZERS_PARALLELISM": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


@contextmanager
def starting_up() -> Iterator[None]:
    """Around a process's large imports, a quarter of whose time would go to the collector.

    It leaves their objects alone afterwards too, so a forked child does not copy their pages.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def log_tail(log: Path, lines: int = 8) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
