"""A store in a local folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from typing_extensions import override

from trainsmith.store import Store, check_key


class FolderStore(Store):
    """A store with one file for each key. A write is on disk before it returns."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    @override
    def get(self, key: str) -> bytes | None:
        with _named(path := self._path(key)), suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    @override
    def put(self, key: str, value: bytes) -> None:
        path = self._path(key)
        with _named(path), _staged(path.parent, value) as draft:
            draft.replace(path)

    @override
    def put_if_absent(self, key: str, value: bytes) -> bool:
        path = self._path(key)
        with _named(path), _staged(path.parent, value) as draft:
            try:
                # Unlike a rename, a link fails if the name is taken.
                os.link(draft, path)
            except FileExistsError:
                return False
        return True

    @override
    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    @override
    def keys(self, folder: str) -> list[str]:
        skip = len(str(self._root)) + 1
        return sorted(
            f"{parent[skip:]}/{name}"
            for parent, _, names in self._walk(folder)
            for name in names
            if not name.startswith(".")
        )

    @override
    def children(self, folder: str) -> list[str]:
        _, folders, names = next(self._walk(folder), ("", [], []))
        return sorted(name for name in (*folders, *names) if not name.startswith("."))

    @override
    def size(self, folder: str) -> int:
        total = 0
        for key in self.keys(folder):
            with suppress(FileNotFoundError):
                total += self._path(key).stat().st_size
        return total

    @override
    def url(self, key: str) -> str:
        return str(self._path(key))

    def _path(self, key: str) -> Path:
        return self._root / check_key(key)

    def _walk(self, folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
        def fail(error: OSError) -> None:
            # Left to itself, `walk` would pass a folder that it cannot read off as empty.
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        return os.walk(self._path(folder), onerror=fail)


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """Add `path` to an OSError, since a full or failing disk does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def _staged(folder: Path, value: bytes) -> Iterator[Path]:
    """A hidden file that holds all of `value` on disk, ready to be given its name."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(value)
            file.flush()
            os.fsync(descriptor)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
    directory = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
