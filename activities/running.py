"""How every activity runs its blocking work: in a thread, with heartbeats and named errors."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar
from weakref import WeakValueDictionary

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.exceptions import ApplicationErrorCategory as Category

from trainsmith.errors import (
    Cancelled,
    Declined,
    ProviderFailed,
    TrainsmithError,
    Unmeasured,
    Withdrawn,
)
from trainsmith.store.retry import current_interrupt

T = TypeVar("T")

# Workers limit how many activities run. asyncio's own few threads would be a second, hidden limit.
_THREADS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="activity")
_BEATS_PER_TIMEOUT = 5
# One for each activity that has a thread in this process.
_TURNS: WeakValueDictionary[tuple[str | None, str], threading.Lock] = WeakValueDictionary()


class Work:
    """A thread's link to its activity. Its `progress` goes out with the next heartbeat."""

    def __init__(self) -> None:
        self.progress: object = None
        self.stop_with: type[Cancelled] | None = None

    def interrupt(self) -> None:
        """Raise if the activity has ended. Long work calls this often."""
        if self.stop_with:
            raise self.stop_with


async def in_thread(function: Callable[[Work], T]) -> T:
    """Run blocking work in a thread, and send heartbeats until it ends.

    Our own errors are not retried, since a retry would meet them again. `ProviderFailed` is.
    """
    work, timeout = Work(), activity.info().heartbeat_timeout
    pause = timeout.total_seconds() / _BEATS_PER_TIMEOUT if timeout else None
    context = contextvars.copy_context()
    context.run(current_interrupt.set, work.interrupt)
    future = asyncio.wrap_future(_THREADS.submit(context.run, _in_turn(function), work))
    try:
        while not (await asyncio.wait([future], timeout=pause))[0]:
            activity.heartbeat(work.progress)
        return future.result()
    except ProviderFailed as error:
        # Spread over half an hour, so that a short incident costs no episode its paid turns.
        delay = timedelta(seconds=min(15 * 2 ** (activity.info().attempt - 1), 600))
        raise ApplicationError(str(error), type="ProviderFailed", next_retry_delay=delay) from None
    except TrainsmithError as error:
        benign = isinstance(error, Declined | Unmeasured)
        category = Category.BENIGN if benign else Category.UNSPECIFIED
        kind = type(error).__name__
        raise ApplicationError(
            str(error), type=kind, non_retryable=True, category=category
        ) from None
    finally:
        details = activity.cancellation_details()
        work.stop_with = Withdrawn if details and details.cancel_requested else Cancelled
        future.cancel()


def _in_turn(function: Callable[[Work], T]) -> Callable[[Work], T]:
    """A worker that was frozen can get a retry while the earlier attempt's thread still runs.

    The retry waits for it, and so finds its result and does not pay for the work again.
    """
    info = activity.info()
    turn = _TURNS.setdefault((info.workflow_run_id, info.activity_id), threading.Lock())

    def when_free(work: Work) -> T:
        while not turn.acquire(timeout=0.2):
            work.interrupt()
        try:
            return function(work)
        finally:
            turn.release()

    return when_free
