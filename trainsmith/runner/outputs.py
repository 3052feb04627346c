"""Finished jobs, each in a folder that is whole or absent, until they have been scored.

Beside them lie the checkpoints of the jobs that have not finished.
"""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from trainsmith.engine import CHECKPOINT_FILE, WEIGHTS_FILE
from trainsmith.errors import StoreError
from trainsmith.runner import CHECKPOINT_SUFFIX
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore
from trainsmith.store.retry import with_retries
from trainsmith.types import Training
from trainsmith.utils.seeds import file_sha256

log = structlog.get_logger()

_DIGEST_FILE = "weights.sha256"
# A self-hosted runner is never told of a run that was deleted while it was away.
_CHECKPOINT_DAYS = 14


class JobOutputs:
    """The weights and training records of finished jobs.

    Runners that share `folder` find each other's work. A damaged job is dropped and logged.
    """

    def __init__(self, folder: Path, drafts: Path, retry_seconds: float = 0) -> None:
        self._folder, self._drafts, self._retry_seconds = folder, drafts, retry_seconds
        self._checked: str | None = None

    def add(self, job: str, train: Callable[[Path], Training]) -> None:
        """Run `train`, which is told where to write the weights, and keep what it made."""
        with TemporaryDirectory(dir=self._drafts) as parent:
            (draft := Path(parent, job)).mkdir()
            training = train(weights := draft / WEIGHTS_FILE)
            if training.fault is None:
                self._write(lambda: FolderStore(draft).put(_DIGEST_FILE, _digest(weights)))
            self._write(lambda: _outcome(draft).write(training))
            try:
                draft.rename(self._folder / job)
                self._checked = job
            except OSError:
                if not self.training(job):
                    # Weights with no record are in the way of the next try.
                    self.remove(job)
                    raise

    def receive(self, job: str, offset: int, part: bytes, sha256: str) -> None:
        """Write one part of weights from the store. `checked_weights` checks the whole."""
        (folder := self._folder / job).mkdir(exist_ok=True)
        (path := folder / WEIGHTS_FILE).touch()
        if not 0 <= offset <= path.stat().st_size:
            raise FileNotFoundError(f"this pod lacks the earlier parts of the weights {job}")
        self._checked = None
        FolderStore(folder).put(_DIGEST_FILE, sha256.encode())
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(part)

    def training(self, job: str) -> Training | None:
        """The job's training record, or None if it has not finished."""
        try:
            return _outcome(self._folder / job).find()
        except StoreError as error:
            self._drop_damaged(job, str(error))
            return None

    def weights(self, job: str) -> Path:
        """The path of the job's weights. Raises FileNotFoundError if there are none."""
        path = self._folder / job / WEIGHTS_FILE
        if not path.is_file():
            # Its record alone would pass for a finished job for ever.
            self.remove(job)
            raise FileNotFoundError(f"this pod has no weights of the job {job}")
        return path

    def checked_weights(self, job: str) -> Path:
        """As `weights`, but checked against their SHA-256, since a power cut may have left a part.

        That is slow, the first time, for another runner's job.
        """
        path = self.weights(job)
        if job != self._checked:
            if FolderStore(path.parent).get(_DIGEST_FILE) not in {None, _digest(path)}:
                self._drop_damaged(job, why := f"{path} is damaged: it does not match its SHA-256")
                raise FileNotFoundError(why)
            self._checked = job
        return path

    def checkpoint(self, job: str) -> Path:
        """The folder in which the engine saves the job as it trains."""
        return self._folder / f"{job}{CHECKPOINT_SUFFIX}"

    def last_saved(self, job: str) -> int:
        """When the job's checkpoint was written, or 0 if it has none."""
        with suppress(OSError):
            return (self.checkpoint(job) / CHECKPOINT_FILE).stat().st_mtime_ns
        return 0

    def remove_checkpoint(self, job: str) -> None:
        """Delete one job's checkpoint."""
        shutil.rmtree(self.checkpoint(job), ignore_errors=True)

    def remove_old_checkpoints(self, but: str) -> None:
        """Delete those that nobody has come back for, but for one job's."""
        for folder in set(self._folder.glob(f"*{CHECKPOINT_SUFFIX}")) - {self.checkpoint(but)}:
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > _CHECKPOINT_DAYS * 86_400:
                    shutil.rmtree(folder)

    def remove(self, job: str) -> None:
        """Delete one job's outputs."""
        shutil.rmtree(self._folder / job, ignore_errors=True)

    def clear(self, job: str, start: str | None) -> None:
        """Delete all but a job's checkpoint, and the weights that it starts from."""
        for left_over in self._folder.iterdir():
            if left_over.name != start and left_over != self.checkpoint(job):
                shutil.rmtree(left_over)

    def _write(self, write: Callable[[], None]) -> None:
        with_retries(write, self._retry_seconds)

    def _drop_damaged(self, job: str, why: str) -> None:
        log.warning("job_damaged", job=job, cause=why)
        self.remove(job)


def _outcome(folder: Path) -> Slot[Training]:
    return Slot(FolderStore(folder), "training.json", Training)


def _digest(path: Path) -> bytes:
    return file_sha256(path).encode()
