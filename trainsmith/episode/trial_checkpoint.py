"""Where `trainsmith train` saves its job, so that the same command goes on after a kill."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from trainsmith.runner.outputs import JobOutputs
from trainsmith.store.folder import FolderStore
from trainsmith.store.home import Home
from trainsmith.utils.seeds import digest, random_seed


class TrialCheckpoint(NamedTuple):
    """A folder for the engine, if one is free, and the seed to use where the user names none."""

    folder: Path | None
    seed: int
    remove: Callable[[], None] = lambda: None


@contextmanager
def trial_checkpoint(home: Home, job: Path) -> Iterator[TrialCheckpoint]:
    """Hold the checkpoint of the job in that folder. It stays until it is removed.

    A folder has one, so an edited job replaces its own, and a second command at once gets none.
    """
    jobs, name = home.folder("jobs"), f"train-{digest(str(job.resolve()))}"
    outputs = JobOutputs(jobs, drafts=jobs)
    outputs.remove_old_checkpoints(but=name)
    folder, remove = outputs.checkpoint(name), partial(outputs.remove_checkpoint, name)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        held = None
    if held is None:
        yield TrialCheckpoint(None, random_seed())
        return
    with held:
        (kept := FolderStore(folder)).put_if_absent("seed", b"%d" % random_seed())
        seed = int(kept.get("seed") or b"")
        yield TrialCheckpoint(saved := folder / "engine", seed, remove)
        if not saved.exists():
            remove()
