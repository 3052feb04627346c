"""The lock and the address file by which commands find a home's running server and workers."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from trainsmith.home import Home
from trainsmith.records import Record
from trainsmith.seeds import digest
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore


class Whereabouts(Record):
    address: str
    ui: str | None
    pid: int

    def is_live(self) -> bool:
        """False for the file of an owner that was killed, which the next has yet to replace."""
        return psutil.pid_exists(self.pid)


def whereabouts(home: Home) -> Slot[Whereabouts]:
    return Slot(FolderStore(home.folder("temporal")), f"{_server_name()}.json", Whereabouts)


def lock_path(home: Home) -> Path:
    return home.folder("temporal") / f"{_server_name()}.lock"


@contextmanager
def present(home: Home, last_one_out: Callable[[], None]) -> Iterator[None]:
    """Around each `run` and `up`. If one leaves while another stays, that one takes over."""
    with (home.folder("temporal") / "present").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pass
            else:
                last_one_out()


def has_workers(home: Home) -> bool:
    """Whether a `run` or an `up` is serving this home, on any server."""
    for path in (home.path / "temporal").glob("*.lock"):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            return True
    return False


def _server_name() -> str:
    address, namespace = os.environ.get("TEMPORAL_ADDRESS"), os.environ.get("TEMPORAL_NAMESPACE")
    return f"server-{digest(address, namespace)[:8]}" if address else "embedded"
