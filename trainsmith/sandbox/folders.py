"""The temporary folders from which jobs are read, and the removal of those that a crash left."""

import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainsmith.types import JobFiles

_PREFIX = "trainsmith-job-"
# A younger one may be about to be locked.
_OLD_SECONDS = 60
ENVIRONMENT, CONFIG, INSTRUCTIONS = "environment.py", "config.toml", "INSTRUCTIONS.md"
MAX_PATH_LENGTH = 120


@contextmanager
def job_folder() -> Iterator[Path]:
    """A temporary folder for a job. It is not in the home, which the job's user cannot enter."""
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, _locked(Path(name)):
        yield Path(name).resolve()


def sweep_job_folders() -> None:
    """Remove the job folders that no process holds any longer."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            found = folder.lstat()
            if found.st_uid == os.geteuid() and time.time() - found.st_mtime > _OLD_SECONDS:
                with _locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def clean_path(path: str) -> str:
    """The path in its one spelling. Raises ValueError unless it stays inside the job."""
    parts = [part for part in path.split("/") if part not in {"", "."}]
    if path.startswith(("/", "~")) or ".." in parts:
        raise ValueError("paths must stay inside the workspace; use one such as environment.py")
    if not parts or len(path.encode(errors="replace")) > MAX_PATH_LENGTH:
        raise ValueError(f"a path must have 1 to {MAX_PATH_LENGTH} characters")
    if not all(re.fullmatch(r"[\w .-]+", part) for part in parts):
        raise ValueError("a path may hold only letters, digits, spaces and . _ - /")
    return "/".join(parts)


def write_job(files: JobFiles, folder: Path) -> None:
    """Write a job's files into a folder."""
    for name, text in files.items():
        path = folder / clean_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
