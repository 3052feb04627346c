"""The folder that holds a machine's state: the store, the server's database, logs and pods."""

import os
import socket
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.store import Store
from trainsmith.store.folder import FolderStore
from trainsmith.utils.seeds import digest

STORE_VARIABLE = "TRAINSMITH_STORE"


@dataclass(frozen=True)
class Home:
    """The folder of one installation's state."""

    path: Path

    @classmethod
    def from_environment(cls) -> "Home":
        """The home that `$TRAINSMITH_HOME` names, or else `.trainsmith` in the working folder."""
        return cls(Path(os.environ.get("TRAINSMITH_HOME") or ".trainsmith").expanduser().resolve())

    @property
    def store(self) -> Store:
        """The bucket that `$TRAINSMITH_STORE` names, or else a folder here."""
        return _open_store(self.path, os.environ.get(STORE_VARIABLE, "").strip())

    @property
    def shares_its_store(self) -> bool:
        """Whether its store is a bucket, which other homes may use too."""
        return not isinstance(self.store, FolderStore)

    @property
    def mark(self) -> str:
        """A short id that tells it from every other home, on this machine and on others."""
        return digest(socket.gethostname(), str(self.path))[:8]

    def folder(self, name: str) -> Path:
        """A subfolder, made on first use. Private, since the store holds each run's seed."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.path / name).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot use TRAINSMITH_HOME {self.path}: {error.strerror}") from None
        return self.path / name

    def log(self, process: str) -> Path:
        """The path of a process's log file."""
        return self.folder("logs") / f"{process}.log"


@cache
def _open_store(home: Path, url: str) -> Store:
    if not url:
        return FolderStore(home / "store")
    from trainsmith.store.s3 import S3Store

    return S3Store(url)
