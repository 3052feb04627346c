"""Calls an activity with the timeouts and retries that all share, and reads its failure."""

import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from trainsmith.runs.messages import Queue, RetryConfig

Argument = TypeVar("Argument")
Result = TypeVar("Result")

# Heartbeats find a dead worker long before this. It ends only work that hangs in a live one.
_LONGEST_ACTIVITY = timedelta(days=1)
_MAX_CAUSE_LENGTH = 2000
# The types of failure that workflows act on. Most are classes in trainsmith/errors.py.
DECLINED, UNATTENDED, SUPERSEDED = "Declined", "Unattended", "Superseded"
UNSERVED, NO_POD, OVER_BUDGET, TRIPPED = "Unserved", "NoPod", "OverBudget", "BreakerTripped"
UNMEASURED = "Unmeasured"
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 30.0
# Six hours' worth. Each offer adds to the history, and Temporal ends a workflow whose is too long.
_MOST_OFFERS = 720


async def call(
    method: Callable[[Any, Argument], Awaitable[Result]],
    argument: Argument,
    queue: Queue,
    retry: RetryConfig,
    summary: str | None = None,
    *,
    priority: int | None = None,
    await_cancel: bool = False,
    await_owner: bool = True,
) -> Result:
    """Run an activity and return its result. A lower `priority` goes first; the default is 3.

    Without `await_cancel` a cancelled workflow ends first, and to its activity that looks the same
    as a timeout. Work that a worker declines is offered again, and uses up no attempt. So is that
    of a paid run that nobody attends, unless `await_owner` is off.
    """
    cancel = workflow.ActivityCancellationType
    pause = _FIRST_PAUSE_SECONDS
    for _ in range(_MOST_OFFERS):
        try:
            return await workflow.execute_activity_method(
                method,
                argument,
                task_queue=queue,
                start_to_close_timeout=_LONGEST_ACTIVITY,
                heartbeat_timeout=timedelta(seconds=retry.heartbeat_seconds),
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(seconds=0.5),
                    maximum_interval=timedelta(seconds=30),
                    maximum_attempts=retry.attempts,
                ),
                cancellation_type=cancel.WAIT_CANCELLATION_COMPLETED
                if await_cancel
                else cancel.TRY_CANCEL,
                summary=summary,
                priority=Priority(priority_key=priority),
            )
        except ActivityError as error:
            if not (
                failed_with(error, DECLINED) or (await_owner and failed_with(error, UNATTENDED))
            ):
                raise
            if failed_with(error, UNATTENDED):
                pause *= 4
        pause = min(1.3 * pause, _LONGEST_PAUSE_SECONDS)
        await workflow.sleep(pause, summary="wait for a worker that serves this run")
    raise ApplicationError("for hours, no worker was there that may serve it", type=UNSERVED)


def being_discarded() -> bool:
    """Whether a `finally` runs only because Python is collecting a stopped worker's workflow.

    That can happen on the thread of another workflow, whose history would get the commands.
    """
    return sys.exc_info()[0] is GeneratorExit


def root_cause(error: BaseException) -> str:
    """Return the first message that our code wrote, or else the innermost one."""
    error = _innermost(error)
    message = error.message if isinstance(error, FailureError) else str(error)
    return message[:_MAX_CAUSE_LENGTH]


def failed_with(error: BaseException, kind: str) -> bool:
    """Return whether the root cause of `error` is of that type."""
    return kind_of(error) == kind


def kind_of(error: BaseException) -> str | None:
    """Return the type of the root cause of `error`, if our code raised it."""
    cause = _innermost(error)
    return cause.type if isinstance(cause, ApplicationError) else None


def _innermost(error: BaseException) -> BaseException:
    while not isinstance(error, ApplicationError) and error.__cause__:
        error = error.__cause__
    return error
