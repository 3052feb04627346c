"""A store that lets the work of a removed run write nothing into a new run of its name."""

import json
from dataclasses import dataclass

from typing_extensions import override

from trainsmith.errors import Superseded
from trainsmith.store import Store


@dataclass(frozen=True)
class FencedStore(Store):
    """A `Store` that changes a run's `folder` only while the record there has this `uid`."""

    store: Store
    folder: str
    uid: str

    @override
    def get(self, key: str) -> bytes | None:
        return self.store.get(key)

    @override
    def put(self, key: str, value: bytes) -> None:
        self.store.put(self._own(key), value)

    @override
    def put_if_absent(self, key: str, value: bytes) -> bool:
        return self.store.put_if_absent(self._own(key), value)

    @override
    def delete(self, key: str) -> None:
        self.store.delete(self._own(key))

    @override
    def keys(self, folder: str) -> list[str]:
        return self.store.keys(folder)

    @override
    def children(self, folder: str) -> list[str]:
        return self.store.children(folder)

    @override
    def size(self, folder: str) -> int:
        return self.store.size(folder)

    @override
    def url(self, key: str) -> str:
        return self.store.url(key)

    def _own(self, key: str) -> str:
        if key.startswith(f"{self.folder}/"):
            record = self.store.get(f"{self.folder}/run.json")
            if record is None or json.loads(record)["uid"] != self.uid:
                raise Superseded(f"{self.store.url(self.folder)} was removed")
        return key
