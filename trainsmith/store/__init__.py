"""The store: bytes under keys, in a folder or a bucket, and versioned records on top of them."""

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
    """Bytes under `/`-separated keys. A reader sees a whole value or none."""

    def get(self, key: str) -> bytes | None:
        """The value of `key`, or None if it has none."""

    def put(self, key: str, value: bytes) -> None:
        """Write a value, replacing any that is there."""

    def put_if_absent(self, key: str, value: bytes) -> bool:
        """Write a value unless the key has one. Returns whether this call's value was kept."""

    def delete(self, key: str) -> None:
        """Remove the value of `key`, if it has one."""

    def keys(self, folder: str) -> list[str]:
        """Every key below `folder`, sorted."""

    def children(self, folder: str) -> list[str]:
        """The names directly in `folder`, of keys and of folders, sorted."""

    def size(self, folder: str) -> int:
        """The total bytes of the values below `folder`."""

    def url(self, key: str) -> str:
        """The path or URL at which a person finds `key`."""


def check_key(key: str) -> str:
    """Return `key`, or raise ValueError if a part of it is empty or begins with a dot."""
    if any(not part or part.startswith(".") for part in key.split("/")):
        raise ValueError(f"not a store key: {key!r}")
    return key


def check_store(store: Store) -> None:
    """Raise StoreError unless put-if-absent works in this store.

    Some S3 servers ignore the condition on a write, and then two attempts would both count.
    """
    key = f"checks/{uuid.uuid4().hex}"
    wins = [store.put_if_absent(key, value) for value in (b"first", b"second")]
    kept = store.get(key)
    store.delete(key)
    if (wins, kept) != ([True, False], b"first"):
        raise StoreError(f"{store.url('checks')}: this server does not honour put-if-absent")


@dataclass(frozen=True)
class Slot(Generic[R]):
    """The place of one record in a store: its key and its type."""

    store: Store
    key: str
    kind: type[R]

    def find(self) -> R | None:
        """The record, or None. Raises StoreError if it is damaged or from a newer release."""
        data = self.store.get(self.key)
        if data is None:
            return None
        try:
            document = json.loads(data)
            if document["format_version"] > FORMAT_VERSION:
                raise StoreError(f"{self._url} was written by a newer trainsmith; upgrade")
            # Not every writer adds one, and a person who repairs a record takes it out.
            if "checksum" in document and data != _sealed(data.rpartition(_CHECKSUM)[0]):
                raise ValueError("it does not match its checksum")
            return self.kind.model_validate(document)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise RecordDamaged(f"{self._url} is damaged: {error}") from error

    def read(self) -> R:
        """The record. Raises StoreError if there is none."""
        record = self.find()
        if record is None:
            raise StoreError(f"{self._url} is missing")
        return record

    def write(self, record: R) -> None:
        """Store `record`, replacing any that is there."""
        self.store.put(self.key, _encode(record))

    def commit(self, record: R) -> R:
        """Store `record` unless another attempt got there first. Returns the one that counts."""
        return record if self.claim(record) else self.read()

    def claim(self, record: R) -> bool:
        """Store `record` if the slot is empty. Returns whether it was."""
        return self.store.put_if_absent(self.key, _encode(record))

    def delete(self) -> None:
        """Remove the record, if there is one."""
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
