"""Which workflows a new release ends, and which runs it starts again."""

import asyncio
from collections.abc import Sequence

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.common import RawValue
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.access import Access, server_id
from activities.endings import note_endings
from tests.support.command import started
from tests.support.scripts import give_baselines
from tests.support.waiting import eventually
from tests.support.workers import events
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.messages import WORKFLOW_QUEUE, WORKFLOW_VERSION
from trainsmith.runs.records import Driver, RunStatus
from workers.upgrade import replace_other_versions, version_of

PAID = {"compute.provider": "runpod", "job.max_seconds": 60, "budget.usd": 10}


@workflow.defn(dynamic=True)
class Waits:
    @workflow.run
    async def run(self, _: Sequence[RawValue]) -> None:
        await workflow.wait_condition(lambda: False)


@pytest.fixture
async def access(client, home):
    return Access(home, home.store, await server_id(client))


@pytest.fixture
async def old(server, client):
    """Starts a workflow as another release does. Version 1 has no mark, so a worker must run it."""
    plain = await Client.connect(server.address)

    async def start(kind, name, *given, version=1, queue=WORKFLOW_QUEUE, worked=True):
        memo = {"workflow_version": version} if version > 1 else None
        handle = await plain.start_workflow(kind, args=given, id=name, task_queue=queue, memo=memo)

        async def is_ready():
            events = (await handle.fetch_history()).events
            listed = [each.run_id async for each in plain.list_workflows()]
            return handle.result_run_id in listed and len(events) >= (4 if worked else 1)

        if worked:
            runner = UnsandboxedWorkflowRunner()
            async with Worker(
                plain,
                task_queue=queue,
                workflows=[Waits],
                workflow_runner=runner,
                max_cached_workflows=0,
            ):
                await eventually(is_ready)
        await eventually(is_ready)
        return plain.get_workflow_handle(name, run_id=handle.result_run_id)

    return start


async def states(*handles):
    return {(await handle.describe()).status for handle in handles}


def drive(run, handle, server):
    own = {"first_execution": handle.run_id, "execution": handle.run_id}
    driver = Driver(server=server, workflow=handle.id, **own)
    run.status.write(RunStatus(state="running", driver=driver))


async def test_only_our_workflows_of_other_versions_are_ended(old, client, access):
    ours = [await old(kind, kind) for kind in ("OuterLoop", "OuterStep", "PodReaper")]
    spared = [await old("Theirs", "theirs"), await old("Episode", "elsewhere", queue="theirs")]
    ours += [
        await old("Episode", "never-run", worked=False),
        await old("PodPool", "newer", version=WORKFLOW_VERSION + 1, worked=False),
    ]
    spared += [
        await client.start_workflow("Episode", id="current", task_queue=WORKFLOW_QUEUE),
        await old("OuterLoop", "from-temporals-cli", worked=False),
    ]
    assert await replace_other_versions(client, access) == []
    assert (await states(*ours), await states(*spared)) == ({Status.TERMINATED}, {Status.RUNNING})


async def test_only_a_run_that_was_going_on_here_starts_again(old, client, access, home):
    runs = {name: create_or_resume(home.store, {}, name) for name in ("a", "b", "c", "d")}
    drive(runs["a"], await old("OuterLoop", "any-id", {"name": "a", "steps": 2}), access.server)
    await old("OuterLoop", "b", {"name": "b"})
    runs["b"].status.write(RunStatus(state="paused", by_user=True))
    drive(runs["c"], await old("OuterLoop", "c"), "another server")
    await old("OuterLoop", "d", {"name": "d", "uid": "of a run that was removed"})

    both = await asyncio.gather(*(replace_other_versions(client, access) for _ in range(2)))
    assert sorted(both) == [[], ["a"]], "two workers started at once"
    await note_endings(client, access.server, home.store)
    assert [run.state for run in runs.values()] == ["running", "paused", "running", "running"]
    assert await states(*map(client.get_workflow_handle, "bcd")) == {Status.TERMINATED}
    assert await states(client.get_workflow_handle("a")) == {Status.RUNNING}


@pytest.mark.parametrize("signal", ["pause", "cancel"])
async def test_a_stop_that_was_asked_for_is_passed_on(signal, old, client, access, home):
    create_or_resume(home.store, {}, "a")
    loop = await old("OuterLoop", "a")
    for each in ("pause", "resume", signal):
        await loop.signal(each)
    await replace_other_versions(client, access)
    history = await client.get_workflow_handle("a").fetch_history()
    assert history.events[1].workflow_execution_signaled_event_attributes.signal_name == signal


async def test_a_worker_upgrades_first_and_an_unattended_paid_run_waits(old, server, client, home):
    run = create_or_resume(home.store, PAID, "a")
    loop = await old("OuterLoop", "a", {"name": "a"})

    async def is_waiting():
        return (
            "waits for a command"
            in (await client.get_workflow_handle("a").fetch_history()).to_json()
        )

    # Without a worker of the pool's queue, this one is not enough to attend a paid run.
    words = ("worker", "--queue=trainsmith")
    with started(home.path, *words, TEMPORAL_ADDRESS=server.address) as worker:
        await eventually(is_waiting)
    assert [event["run"] for event in events(worker, "run_restarted")] == ["a"]
    assert "WORKFLOW_TASK_FAILED" not in (await loop.fetch_history()).to_json()
    assert (run.state, run.driver) == ("running", None)


async def test_every_workflow_of_a_run_has_the_version(scripted, server, client, home):
    give_baselines(home)
    plain = await Client.connect(server.address)
    async with scripted([[], []]) as (handle, _, _):
        await handle.result()
        given = {"name": "a"}
        unmarked = await plain.start_workflow("OuterLoop", given, id="r", task_queue=WORKFLOW_QUEUE)
        await unmarked.result()
    for name in ("a", "a/s000", "a/s000-g00-e00", "r"):
        history = await client.get_workflow_handle(name).fetch_history()
        assert version_of(history) == WORKFLOW_VERSION
        assert ("WORKFLOW_PROPERTIES_MODIFIED" in history.to_json()) == (name == "r")
