"""The folder in which either engine keeps a job's checkpoint, and which one the job may use."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import structlog
import xxhash

from trainsmith.engine import CHECKPOINT_FILE, TrainRequest
from trainsmith.utils.seeds import digest

log = structlog.get_logger()
T = TypeVar("T")

# Raise it when a checkpoint's contents change, or the steps that follow from them.
_CHECKPOINT_FORMAT = 1
_GUESSED_BYTES_PER_SECOND = 1e9


@dataclass
class CheckpointFolder:
    """Where a job keeps its work, of which a crash may lose `seconds`."""

    path: Path
    seconds: float
    request: TrainRequest
    start: Path | None

    @cached_property
    def mark(self) -> str:
        """What a checkpoint must bear to be this job's: a digest of all that decides its steps."""
        request = self.request.model_dump(include={"files", "seed", "limits", "start"})
        weights = xxhash.xxh3_64()
        if self.start:
            with self.start.open("rb") as file:
                while part := file.read(2**24):
                    weights.update(part)
        return digest(_CHECKPOINT_FORMAT, request, weights.hexdigest())

    def find(self, read: Callable[[Path], T]) -> T | None:
        """What `read` makes of the checkpoint's file, or None if it is missing or is refused."""
        try:
            return read(self.path / CHECKPOINT_FILE)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError) as error:
            log.warning("checkpoint_ignored", cause=str(error)[:300])
            return None

    @staticmethod
    def guess_seconds(size: int) -> float:
        """How long that many bytes may take to write."""
        return size / _GUESSED_BYTES_PER_SECOND

    def clear(self) -> None:
        """Delete all that it holds."""
        for path in list(self.path.glob("*")):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
