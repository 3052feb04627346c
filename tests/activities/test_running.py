"""Attempts at one activity that meet in one worker."""

import asyncio
import dataclasses
import threading

from temporalio.testing import ActivityEnvironment

from activities.running import in_thread


def attempt(activity_id, function):
    environment = ActivityEnvironment()
    environment.info = dataclasses.replace(environment.info, activity_id=activity_id)
    return asyncio.create_task(environment.run(in_thread, function))


async def test_a_retry_finds_what_a_cancelled_attempt_was_about_to_store():
    began, may_store, stored = threading.Event(), threading.Event(), []

    def work(_):
        if not stored:
            began.set()
            may_store.wait(60)
            stored.append("result")
        return len(stored)

    first = attempt("1", work)
    await asyncio.to_thread(began.wait, 60)
    first.cancel()
    await asyncio.wait([first])
    retry = attempt("1", work)
    assert await attempt("2", lambda _: "not held up") == "not held up"
    await asyncio.sleep(0.5)
    may_store.set()
    assert await retry == 1
    assert stored == ["result"]
