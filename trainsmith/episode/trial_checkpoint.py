"""Where `trainsmith train` saves its job, so that the same command goes on after a kill."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def trial_checkpoint(home: Home, job: Path) -> Iterator[TrialCheckpoint]:
    """Hold the checkpoint of the job in that folder. It is removed if the block ends well.

    A folder has one, so an edited job replaces its own, and a second command at once gets none.
    """
    jobs, name = home.folder("jobs"), f"train-{digest(str(job.resolve()))}"
    outputs = JobOutputs(jobs, drafts=jobs)
    outputs.remove_old_checkpoints(but=name)
    folder = outputs.checkpoint(name)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        held = None
    if held is None:
        yield TrialCheckpoint(None, random_seed())
        return
    with held:
        (kept := FolderStore(folder)).put_if_absent("seed", b"%d" % random_seed())
        yield TrialCheckpoint(folder / "engine", int(kept.get("seed") or b""))
        outputs.remove_checkpoint(name)
