"""A `cancel` signal that reaches the workflow in one task with an activity's result."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.worker import Worker

from activities.access import Access, server_id
from activities.bookkeeping import Bookkeeping
from tests.support.waiting import eventually
from trainsmith.runs.messages import WORKFLOW_QUEUE, RunEnding, RunSummary
from trainsmith.runs.run import open_run
from workers.workflow_setup import WORKFLOW_RUNNER
from workflows.outer_loop import OuterLoop


@pytest.mark.parametrize("held", ["initialising", "paused"])
async def test_a_cancel_that_comes_with_a_result_ends_the_run(client, home, held):
    bookkeeping = Bookkeeping(Access(home, home.store, await server_id(client), standing=True))
    began, may_end = asyncio.Event(), asyncio.Event()

    async def hold(moment):
        if moment == held:
            began.set()
            await may_end.wait()

    @activity.defn
    async def initialise_agent(_: str) -> None:
        await hold("initialising")

    @activity.defn
    async def end_run(ending: RunEnding) -> RunSummary:
        await hold(ending.state)
        return await bookkeeping.end_run(ending)

    def workflow_worker():
        return Worker(
            client,
            task_queue=WORKFLOW_QUEUE,
            workflows=[OuterLoop],
            workflow_runner=WORKFLOW_RUNNER,
            max_cached_workflows=0,
        )

    async def result_is_in():
        return not (await handle.describe()).raw_description.pending_activities

    async with (
        Worker(client, task_queue=WORKFLOW_QUEUE, activities=[bookkeeping.open_run, end_run]),
        Worker(client, task_queue="update", activities=[initialise_agent]),
    ):
        handle = await client.start_workflow(
            "OuterLoop",
            {"compute.schedule": "first-come"},
            id="a",
            task_queue=WORKFLOW_QUEUE,
            start_signal="pause" if held == "paused" else None,
            execution_timeout=timedelta(seconds=60),
        )
        async with workflow_worker():
            await eventually(began.is_set)
        # With no worker to take it, one task gathers both events.
        may_end.set()
        await eventually(result_is_in)
        await handle.signal("cancel")
        async with workflow_worker():
            assert (await handle.result())["state"] == open_run("a").state == "cancelled"
    events = (await handle.fetch_history()).events
    started = "start_child_workflow_execution_initiated_event_attributes"
    assert not [event for event in events if event.HasField(started)]
