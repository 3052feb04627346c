"""The store seam: bytes under keys, and versioned records on top of them."""

import json
from typing import Protocol, TypeVar

from trainsmith.errors import StoreError
from trainsmith.records import FORMAT_VERSION, Record

R = TypeVar("R", bound=Record)


class Store(Protocol):
    """Keys are `/`-separated. A reader sees a whole value or none."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...

    def put_if_absent(self, key: str, value: bytes) -> bool:
        """Whether this call's value was the one kept."""

    def delete(self, key: str) -> None: ...

    def keys(self, folder: str) -> list[str]:
        """Every key below `folder`, sorted."""

    def url(self, key: str) -> str:
        """Where a person finds it."""


def find(store: Store, key: str, kind: type[R]) -> R | None:
    data = store.get(key)
    if data is None:
        return None
    try:
        document = json.loads(data)
        if document["format_version"] > FORMAT_VERSION:
            raise StoreError(f"{store.url(key)} was written by a newer trainsmith; upgrade")
        return kind.model_validate(document)
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{store.url(key)} is damaged: {error}") from error


def read(store: Store, key: str, kind: type[R]) -> R:
    record = find(store, key, kind)
    if record is None:
        raise StoreError(f"{store.url(key)} is missing")
    return record


def write(store: Store, key: str, record: Record) -> None:
    store.put(key, _encode(record))


def commit(store: Store, key: str, record: R) -> R:
    """Store `record` unless another attempt got there first, and return the one that counts."""
    return record if store.put_if_absent(key, _encode(record)) else read(store, key, type(record))


def _encode(record: Record) -> bytes:
    # Through `json`, which escapes the lone surrogates that pydantic's writer refuses.
    return json.dumps(record.model_dump(), allow_nan=False).encode()
