"""Copies a family's file when it is first read, and names it by content: `stock@1a2b3c4d5e`.

A run keeps the copy in its store. So every worker has the same family, and editing or moving the
file cannot change what a run's scores mean.
"""

import gc
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.store import Slot, Store
from trainsmith.tasks.data.spec import load_data, parse_data_spec
from trainsmith.tasks.data.splits import Splits
from trainsmith.tasks.scorers import Scorer
from trainsmith.types import Record
from trainsmith.utils.seeds import digest
from trainsmith.utils.text_files import read_text

MAX_SOURCE_BYTES = 1_000_000
_NAME = r"[A-Za-z0-9_-]{1,60}@[0-9a-f]{10}"


class FamilyCopy(Record):
    """A family's file as it was when a run began. A data task's rows are part of it.

    Format 1 has those as `questions`, and later ones as `splits`, with their `scorer`.
    """

    path: str
    source: str
    questions: list[tuple[str, str]] = []
    splits: Splits | None = None
    scorer: Scorer | None = None


# A name fixes its content, so it does not matter which file or store a copy came from.
_READ: dict[str, FamilyCopy] = {}
_STORES: dict[str, Store] = {}


def is_family_file(name: str) -> bool:
    """Whether the name is the path of a family's Python or TOML file."""
    return name.lower().endswith((".py", ".toml"))


def pin(name: str) -> str:
    """Read a family's file and return the name of its copy. Any other name stays as it is."""
    if not is_family_file(name):
        return name
    # Path's own method raises for the home of an unknown user.
    path = Path(os.path.expanduser(name)).resolve()  # noqa: PTH111
    copy = FamilyCopy(path=str(path), source=_read_source(path))
    rows: object = []
    if path.suffix.lower() == ".toml":
        with _collector_paused():
            data = load_data(parse_data_spec(copy.path, copy.source), path.parent)
            copy = copy.model_copy(update={"splits": data.splits, "scorer": data.scorer})
            rows = copy.model_dump(include={"splits", "scorer"})
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem)[:60] or "family"
    pinned = f"{stem}@{digest(copy.source, rows)[:10]}"
    _READ[pinned] = copy
    return pinned


def look_in(store: Store) -> None:
    """Let `load_family` find the copies that `store` holds."""
    _STORES[store.url("families")] = store


def store_copies(store: Store, names: Iterable[str]) -> None:
    """Save the copies among `names` in the store. Installed families need none."""
    for name in names:
        if re.fullmatch(_NAME, name):
            _slot(store, name).commit(find_copy(name))


def _read_source(path: Path) -> str:
    # A pipe would be waited on for ever. `read_text` names any other fault.
    with suppress(OSError):
        if not path.is_file():
            raise UsageError(f"cannot read {path}: there is no such file")
    if "\0" in (text := read_text(path, MAX_SOURCE_BYTES)):
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for any takes a quarter of a large file's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def find_copy(name: str) -> FamilyCopy:
    """The copy of that name, from this process or from a store given to `look_in`."""
    if name in _READ:
        return _READ[name]
    for store in list(_STORES.values()) if re.fullmatch(_NAME, name) else ():
        if copy := _slot(store, name).find():
            return copy
    raise UsageError(f"the store has no family {name[:100]!r}; `trainsmith family list` names all")


def _slot(store: Store, name: str) -> Slot[FamilyCopy]:
    return Slot(store, f"families/{name}.json", FamilyCopy)
