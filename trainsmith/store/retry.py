"""Retries through a full disk or an outage of the store, so that work in hand is not lost."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import structlog
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential
from typing_extensions import override

from trainsmith.errors import Interrupt, ProviderDown, never_interrupt
from trainsmith.store import Store

T = TypeVar("T")

log = structlog.get_logger()

# The interrupt of the work on this thread. It ends the wait if the work is no longer wanted.
current_interrupt: ContextVar[Interrupt] = ContextVar("interrupt", default=never_interrupt)

RETRY_SECONDS, _LONGEST_PAUSE_SECONDS = 1800, 5


@dataclass(frozen=True)
class RetryingStore(Store):
    """A store that retries each call to `store` for up to `retry_seconds`.

    Failing the activity instead would sample a paid turn again, and use up its attempts.
    """

    store: Store
    retry_seconds: float = RETRY_SECONDS

    @override
    def get(self, key: str) -> bytes | None:
        return self._until_it_works(lambda: self.store.get(key))

    @override
    def put(self, key: str, value: bytes) -> None:
        self._until_it_works(lambda: self.store.put(key, value))

    @override
    def put_if_absent(self, key: str, value: bytes) -> bool:
        try:
            return self.store.put_if_absent(key, value)
        except OSError:
            # What is in the way now may be the very write that seemed to fail.
            return self._until_it_works(
                lambda: self.store.put_if_absent(key, value) or self.store.get(key) == value
            )

    @override
    def delete(self, key: str) -> None:
        self._until_it_works(lambda: self.store.delete(key))

    @override
    def keys(self, folder: str) -> list[str]:
        return self._until_it_works(lambda: self.store.keys(folder))

    @override
    def children(self, folder: str) -> list[str]:
        return self._until_it_works(lambda: self.store.children(folder))

    @override
    def size(self, folder: str) -> int:
        return self._until_it_works(lambda: self.store.size(folder))

    @override
    def url(self, key: str) -> str:
        return self.store.url(key)

    def _until_it_works(self, attempt: Callable[[], T]) -> T:
        return with_retries(attempt, self.retry_seconds)


def with_retries(attempt: Callable[[], T], retry_seconds: float = RETRY_SECONDS) -> T:
    """Call `attempt` until it raises no OSError. Raises ProviderDown after `retry_seconds`."""

    def cause(state: RetryCallState) -> str:
        return str(state.outcome and state.outcome.exception())

    def before_sleep(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            log.warning("store_failing", cause=cause(state))
        current_interrupt.get()()

    def give_up(state: RetryCallState) -> NoReturn:
        raise ProviderDown(f"the store has failed for {state.idle_for:.0f} s: {cause(state)}")

    return Retrying(
        retry=retry_if_exception_type(OSError),
        wait=wait_exponential(0.1, max=_LONGEST_PAUSE_SECONDS),
        stop=lambda state: state.idle_for >= retry_seconds,
        before_sleep=before_sleep,
        retry_error_callback=give_up,
    )(attempt)
