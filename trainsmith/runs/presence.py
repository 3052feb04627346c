"""Which processes are at work on a store. A paid run spends only while one of them attends it.

A command attends the run that it names. A standing worker, started by `up` or `worker`, attends
every run.

Each keeps a record in the store. In its own home it also holds a file's lock, so that a kill is
known there at once. Elsewhere it counts until its record goes stale.
"""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainsmith.config import SandboxLayer
from trainsmith.errors import StoreError
from trainsmith.runs.run import Run
from trainsmith.store import Slot, Store
from trainsmith.store.home import Home
from trainsmith.types import Record

STALE_SECONDS = 60
# Between them, these two queues' workers move a run on and delete its pods.
ESSENTIAL_QUEUES = ("trainsmith", "pool")
_RENEW_SECONDS = 10
_FOLDER = "present"


class Presence(Record):
    """The record of a live process: a command for the run with the uid `run`, or a standing worker.

    `server` is the id of its Temporal namespace, and `route` how it gets there. It works `queues`.
    `only` is the one workflow that it is there for. It asks for a sandbox `without` those layers.
    """

    home: str
    host: str
    server: str
    route: str
    queues: tuple[str, ...] = ESSENTIAL_QUEUES
    run: str | None = None
    only: str | None = None
    without: tuple[SandboxLayer, ...] = ()
    seen: float = 0.0

    def names(self, run: Run, workflow: str = "") -> bool:
        """Return whether it is a command for that run and workflow."""
        return self.run == run.uid and self.only in {None, workflow}


@dataclass(frozen=True)
class Attendance:
    """The processes that are alive. `workflow` is the one whose work is in question."""

    present: list[Presence]

    def on(self, server: str) -> "Attendance":
        """Return those that use one Temporal server."""
        return Attendance([each for each in self.present if each.server == server])

    def at(self, home: Home) -> "Attendance":
        """Return those of one home."""
        return Attendance([each for each in self.present if each.home == home.mark])

    @property
    def has_standing_workers(self) -> bool:
        """Whether standing workers serve the queues that move a run on and delete its pods."""
        queues = {queue for each in self.present if each.run is None for queue in each.queues}
        return queues >= set(ESSENTIAL_QUEUES)

    def attends(self, run: Run, workflow: str = "") -> bool:
        """Return whether one of them may spend for the run."""
        return self.has_standing_workers or any(each.names(run, workflow) for each in self.present)

    def serves(self, run: Run) -> bool:
        """Return whether the run's work goes on. Any command's workers carry on a free run."""
        homes = {each.home for each in self.present if each.run and each.queues}
        if self.attends(run) or run.config.is_paid:
            named = {each.home for each in self.present if each.names(run)}
            return self.has_standing_workers or bool(homes & named)
        return bool(homes)

    def without(self, run: Run, workflow: str = "") -> set[SandboxLayer]:
        """Return the sandbox layers that the run's commands have switched off."""
        return {layer for p in self.present if p.names(run, workflow) for layer in p.without}


def attendance(home: Home, store: Store | None = None) -> Attendance:
    """Return the processes that are alive on a home's store."""
    return Attendance([found for _, found in _records(home, store or home.store) if found])


@contextmanager
def be_present(
    home: Home, presence: Presence, report: Callable[[OSError | None], None] = lambda _: None
) -> Iterator[None]:
    """Keep this process's record in the store for as long as the context lasts.

    `report` hears when the store stops taking writes, and None when it takes them again.
    """
    for gone, found in _records(home, home.store):
        if not found:
            _remove(home, gone)
    slot, leaving = _slot(home.store, f"{uuid.uuid4().hex}.json"), threading.Event()

    def renew() -> None:
        slot.write(presence.model_copy(update={"seen": time.time()}))

    def keep_renewing() -> None:
        failing = False
        while not leaving.wait(_RENEW_SECONDS):
            trouble = None
            try:
                renew()
            except (OSError, StoreError) as error:
                trouble = OSError(str(error))
            if failing != (failing := trouble is not None):
                with suppress(OSError):
                    report(trouble)

    home.folder(_FOLDER)
    with _lock_path(home, slot).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        thread = threading.Thread(target=keep_renewing, daemon=True)
        try:
            renew()
            thread.start()
            yield
        finally:
            leaving.set()
            if thread.is_alive():
                thread.join(_RENEW_SECONDS)
            _remove(home, slot)


def _records(home: Home, store: Store) -> Iterator[tuple[Slot[Presence], Presence | None]]:
    """Each with None if its process is gone."""
    for name in store.children(_FOLDER):
        slot, found = _slot(store, name), None
        with suppress(StoreError):
            found = slot.find()
        if found and found.home == home.mark:
            yield slot, found if is_locked(_lock_path(home, slot)) else None
        else:
            yield slot, found if found and abs(time.time() - found.seen) < STALE_SECONDS else None


def is_locked(path: Path) -> bool:
    """Return whether a process holds the file's lock. It works in a home that cannot be written."""
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _remove(home: Home, slot: Slot[Presence]) -> None:
    with suppress(OSError, StoreError):
        _lock_path(home, slot).unlink(missing_ok=True)
        slot.delete()


def _slot(store: Store, name: str) -> Slot[Presence]:
    return Slot(store, f"{_FOLDER}/{name}", Presence)


def _lock_path(home: Home, slot: Slot[Presence]) -> Path:
    return (home.path / slot.key).with_suffix(".lock")
