"""Removes a run that has stopped. Checkpoints that other runs still need are kept for them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainsmith.errors import RecordDamaged, TrainsmithError, never_interrupt
from trainsmith.policy.factory import open_policy
from trainsmith.runs.leftovers import remove_job_weights
from trainsmith.runs.records import Checkpoint, Origin
from trainsmith.runs.run import Run, other_runs, record_slot
from trainsmith.store import Slot
from trainsmith.store.home import Home


@dataclass(frozen=True)
class Removal:
    """What deleting a run did.

    `kept_for` are the runs that some of its checkpoints stay for. `unread` are the records that may
    have named a checkpoint on Tinker, and were damaged or gone.
    """

    freed_bytes: int
    kept_for: list[str]
    unread: list[str]


def remove_run(home: Home, name: str, run: Run | None) -> Removal:
    """Delete all that a run has stored. It is safe to repeat after an interruption.

    `run` is None if its record is gone or damaged.
    """
    store, folder = home.store, f"runs/{name}"
    others = other_runs(store, name)
    needs = [(other, origin) for other in others for origin in other.borrowed()]
    needed = {origin.checkpoint for _, origin in needs}
    orphans = {each.checkpoint for each in _orphans(run, others)} - needed if run else set()
    unread = [] if run else [record_slot(store, name).key]
    if run and run.config.agent.policy == "tinker":
        own, unread = _own_checkpoints(run)
        _discard_on_tinker(run, (own | orphans) - needed)
        orphans = set()
    folders = [folder, *(each.state for each in orphans)]
    before = sum(map(store.size, folders))
    freed = remove_job_weights(home, folder)
    # First, so that work which is still under way can write nothing more.
    record_slot(store, name).delete()
    kept = tuple(f"{each.state}/" for each in needed)
    for key in [key for each in folders for key in store.keys(each) if not key.startswith(kept)]:
        store.delete(key)
    (home.path / "reports" / f"{name}.html").unlink(missing_ok=True)
    if not home.shares_its_store:
        _remove_empty_folders(Path(store.url("runs")), folders)
    kept_for = sorted({other.name for other, origin in needs if origin.run == name})
    return Removal(freed + before - sum(map(store.size, folders)), kept_for, unread)


def _orphans(run: Run, others: list[Run]) -> list[Origin]:
    """What was kept for this run when the runs that it borrowed from were removed."""
    uids = {other.uid for other in others}
    # A later run of the same name may have made the very same checkpoint.
    names = {other.name for other in others if other.config.agent.policy == "local"}
    borrowed = (*run.entrants.values(), *run.lineage[-1:])
    return [each for each in borrowed if each.uid not in uids and each.run not in names]


def _own_checkpoints(run: Run) -> tuple[set[Checkpoint], list[str]]:
    """And the keys of the records that are too damaged to name theirs."""
    found, unread = set[Checkpoint](), []
    steps = map(int, filter(str.isdecimal, run.store.children(f"{run.folder}/steps")))
    slots: list[Slot[Any]] = [run.first_checkpoint, *map(run.update, steps)]
    for slot in slots:
        try:
            if record := slot.find():
                found.add(record if isinstance(record, Checkpoint) else record.checkpoint)
        except RecordDamaged:
            unread.append(slot.key)
    return found, unread


def _discard_on_tinker(run: Run, checkpoints: set[Checkpoint]) -> None:
    """Before the record goes, since nothing else knows their paths and their storage is billed."""
    try:
        policy = open_policy(run)
        for checkpoint in checkpoints:
            policy.discard(checkpoint, never_interrupt)
    except TrainsmithError as error:
        raise TrainsmithError(
            f"{run.name} is stopped but not deleted, as Tinker still has its checkpoints: {error}"
        ) from None


def _remove_empty_folders(runs: Path, folders: list[str]) -> None:
    for top in {runs / folder.split("/")[1] for folder in folders}:
        for path in [*sorted(top.rglob("*"), reverse=True), top]:
            with suppress(OSError):
                # A hidden file is a write that was cut short.
                path.unlink() if path.name.startswith(".") else path.rmdir()
