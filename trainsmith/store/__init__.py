"""The store seam: bytes under keys, and versioned records on top of them."""

import json
import uuid
import zlib
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from trainsmith.errors import RecordDamaged, StoreError
from trainsmith.types import FORMAT_VERSION, Record

R = TypeVar("R", bound=Record)

_CHECKSUM = b', "checksum": "'


class Store(Protocol):
    """Keys are `/`-separated. A reader sees a whole value or none."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...

    def put_if_absent(self, key: str, value: bytes) -> bool:
        """Whether this call's value was the one kept."""

    def delete(self, key: str) -> None: ...

    def keys(self, folder: str) -> list[str]:
        """Every key below `folder`, sorted."""

    def children(self, folder: str) -> list[str]:
        """The names directly in `folder`, of keys and of folders, sorted."""

    def size(self, folder: str) -> int:
        """The bytes of every value below `folder`."""

    def url(self, key: str) -> str:
        """Where a person finds it."""


def check_key(key: str) -> str:
    if any(not part or part.startswith(".") for part in key.split("/")):
        raise ValueError(f"not a store key: {key!r}")
    return key


def check_store(store: Store) -> None:
    """Some S3 servers ignore the condition on a write, and then two attempts would both count."""
    key = f"checks/{uuid.uuid4().hex}"
    wins = [store.put_if_absent(key, value) for value in (b"first", b"second")]
    kept = store.get(key)
    store.delete(key)
    if (wins, kept) != ([True, False], b"first"):
        raise StoreError(f"{store.url('checks')}: this server does not honour put-if-absent")


@dataclass(frozen=True)
class Slot(Generic[R]):
    """The place of one record."""

    store: Store
    key: str
    kind: type[R]

    def find(self) -> R | None:
        data = self.store.get(self.key)
        if data is None:
            return None
        try:
            document = json.loads(data)
            if document["format_version"] > FORMAT_VERSION:
                raise StoreError(f"{self._url} was written by a newer trainsmith; upgrade")
            # Not every writer adds one, and a person who mends a record takes it out.
            if "checksum" in document and data != _sealed(data.rpartition(_CHECKSUM)[0]):
                raise ValueError("it does not match its checksum")
            return self.kind.model_validate(document)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise RecordDamaged(f"{self._url} is damaged: {error}") from error

    def read(self) -> R:
        record = self.find()
        if record is None:
            raise StoreError(f"{self._url} is missing")
        return record

    def write(self, record: R) -> None:
        self.store.put(self.key, _encode(record))

    def commit(self, record: R) -> R:
        """Store `record` unless another attempt got there first. Returns the one that counts."""
        return record if self.claim(record) else self.read()

    def claim(self, record: R) -> bool:
        """Whether the slot was empty, and now holds `record`."""
        return self.store.put_if_absent(self.key, _encode(record))

    def delete(self) -> None:
        self.store.delete(self.key)

    @property
    def _url(self) -> str:
        return self.store.url(self.key)


def _encode(record: Record) -> bytes:
    # Through `json`, which escapes the lone surrogates that pydantic's writer refuses.
    return _sealed(json.dumps(record.model_dump(), allow_nan=False).encode().removesuffix(b"}"))


def _sealed(fields: bytes) -> bytes:
    """Closes a JSON object with a last field: the CRC-32 of every byte before it."""
    return b'%s%s%08x"}' % (fields, _CHECKSUM, zlib.crc32(fields))
