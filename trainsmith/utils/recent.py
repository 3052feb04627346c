"""A small cache for what is costly to load and to keep in memory."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Recent(Generic[T]):
    """The `kept` values that were used last. Any number of threads may share it."""

    def __init__(self, kept: int) -> None:
        self._lock = threading.Lock()
        self._loaded: LRUCache[Hashable, T] = LRUCache(kept)

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """The value for `key`, loaded if need be. Loads take turns, so threads share each one."""
        with self._lock:
            if key not in self._loaded:
                self._loaded[key] = load()
            return self._loaded[key]
