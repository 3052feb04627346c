"""Logs each activity's end, and puts its run, step and episode on every line that it logs."""

import asyncio
import time
from typing import Any

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationErrorCategory
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

log = structlog.get_logger()


class ActivityLogs(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Logged(next)


class _Logged(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began = activity.info(), time.monotonic()
        if info.is_local:
            return await super().execute_activity(input)
        context = {"queue": info.task_queue, "activity": info.activity_type} | _place(info)
        with structlog.contextvars.bound_contextvars(**context, attempt=info.attempt):
            log.info("activity_started")
            try:
                result = await super().execute_activity(input)
            except asyncio.CancelledError:
                log.info("activity_cancelled")
                raise
            except Exception as error:
                benign = getattr(error, "category", None) is ApplicationErrorCategory.BENIGN
                say = log.info if benign else log.warning
                say("activity_declined" if benign else "activity_failed", cause=str(error))
                raise
            log.info("activity_finished", seconds=round(time.monotonic() - began, 3))
            return result


def _place(info: activity.Info) -> dict[str, object]:
    """From the workflow's id, which is `RUN`, `RUN/s000` or `RUN/s000-g00-e00`."""
    run, _, part = (info.workflow_id or "").partition("/")
    match info.workflow_type:
        case "OuterLoop":
            return {"run": run}
        case "OuterStep":
            return {"run": run, "step": int(part[1:])}
        case "Episode":
            return {"run": run, "step": int(part[1:].partition("-")[0]), "episode": part}
    return {"workflow": info.workflow_id}
