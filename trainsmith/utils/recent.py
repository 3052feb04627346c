"""A small cache for what is costly to load and to hold."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the values used last. Unlike `lru_cache`, it has threads wait for one load."""

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._lock = threading.Lock()
        self._loaded: dict[Hashable, T] = {}

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._lock:
            value = self._loaded[key] = self._loaded.pop(key, None) or load()
            for oldest in list(self._loaded)[: -self._kept]:
                del self._loaded[oldest]
            return value
