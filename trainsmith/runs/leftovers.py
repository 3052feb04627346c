"""Removes what a run's jobs have left with the local pods, where no runner was told to."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainsmith.errors import RecordDamaged
from trainsmith.runner import CHECKPOINT_SUFFIX, JOB_ID
from trainsmith.runs.episodes import upload_id
from trainsmith.runs.records import Marker
from trainsmith.store import Slot
from trainsmith.store.home import Home


def remove_job_checkpoints(home: Home, folder: str) -> int:
    """Delete the checkpoints of the jobs of the run in that folder. Returns their bytes."""
    # Asked first, since there are seldom any and the store may be far away.
    if not any(home.path.glob(f"jobs/*{CHECKPOINT_SUFFIX}")):
        return 0
    return sum(_remove(home.path / f"jobs/{job}{CHECKPOINT_SUFFIX}") for job in _jobs(home, folder))


def remove_job_weights(home: Home, folder: str) -> int:
    """Delete those checkpoints, and the weights that were never scored. Returns their bytes."""
    names = (name for job in _jobs(home, folder) for name in (job, upload_id(job)))
    freed = sum(_remove(home.path / "jobs" / name) for name in names)
    return freed + remove_job_checkpoints(home, folder)


def _jobs(home: Home, folder: str) -> Iterator[str]:
    for key in home.store.keys(folder):
        with suppress(RecordDamaged):
            began = key.endswith("training-began.json") and Slot(home.store, key, Marker).find()
            if began and began.job and re.fullmatch(JOB_ID, began.job):
                yield began.job


def _remove(folder: Path) -> int:
    freed = 0
    # A runner may still be writing there.
    with suppress(FileNotFoundError):
        freed = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    shutil.rmtree(folder, ignore_errors=True)
    return freed
