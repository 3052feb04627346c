import asyncio
import os
import subprocess
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.worker import Worker

from tests.support.waiting import eventually
from trainsmith.store.home import Home
from workers.connection import place_of
from workers.supervisor import retry_lost_work


@workflow.defn(sandboxed=False)
class Waiter:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity("work", start_to_close_timeout=timedelta(hours=1))


@pytest.mark.parametrize(("worker", "attempt"), [("dead", 2), ("alive", 1), ("another home's", 1)])
async def test_only_a_dead_workers_activity_is_retried(client, home, tmp_path, worker, attempt):
    began, may_end = asyncio.Event(), asyncio.Event()

    @activity.defn
    async def work() -> int:
        began.set()
        await may_end.wait()
        return activity.info().attempt

    async def is_listed():
        return (await client.count_workflows("ExecutionStatus = 'Running'")).count

    (ended := subprocess.Popen(["true"])).wait()
    place = place_of(Home(tmp_path) if "home" in worker else home)
    identity = f"{os.getpid() if worker == 'alive' else ended.pid}@{place}"
    async with Worker(
        client, task_queue="a", workflows=[Waiter], activities=[work], identity=identity
    ):
        handle = await client.start_workflow(Waiter.run, id=worker, task_queue="a")
        await began.wait()
        await eventually(is_listed)
        await retry_lost_work(client, home)
        may_end.set()
        assert await handle.result() == attempt
