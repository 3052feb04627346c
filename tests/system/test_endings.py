"""What is said of a run whose workflow ends badly, or whose folder is removed."""

import asyncio
import json
import shutil
import time

import pytest
from temporalio.client import WorkflowFailureError

from activities import bookkeeping
from tests.support.scripted import call
from tests.support.scripts import give_baselines
from tests.support.waiting import eventually
from trainsmith import open_run
from trainsmith.errors import StoreError
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import RunStatus
from trainsmith_cli.main import main

CHATTER = [[call("list_files")] * 200] * 2


@pytest.fixture
def status(server, monkeypatch, capsys):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    async def read():
        capsys.readouterr()
        assert await asyncio.to_thread(main, ["status", "a", "--json"]) == 0
        lines = capsys.readouterr().out.splitlines()
        found = json.loads(next(line for line in lines if line.startswith('{"name"')))
        return found["state"], found["error"]

    return read


async def test_a_terminated_run_is_not_shown_as_running(scripted, client, home, status):
    give_baselines(home)
    async with scripted(CHATTER, **{"agent.max_turns": 200}) as (handle, policy, _):
        await eventually(lambda: policy.prompts)
        assert await status() == ("running", None)
        await handle.terminate()
        assert await status() == ("cancelled", "its workflow was ended in Temporal")
        assert open_run("a").state == "cancelled"


async def test_a_run_that_fails_between_steps_is_shown_as_failed(
    scripted, home, status, monkeypatch
):
    def plan_of(run, *more):
        if run.steps_done:
            raise StoreError("the first update is damaged")
        return real(run, *more)

    real = bookkeeping.plan_of
    monkeypatch.setattr(bookkeeping, "plan_of", plan_of)
    give_baselines(home)
    async with scripted([[], []], steps=2, **{"agent.max_turns": 1}) as (handle, _, _):
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        assert await status() == ("failed", "the first update is damaged")


async def test_a_removed_runs_workflow_plays_nothing_into_the_next_of_its_name(scripted, home):
    give_baselines(home)
    async with scripted(CHATTER, **{"agent.max_turns": 200}) as (handle, policy, _):
        await eventually(lambda: len(policy.prompts) > 2)
        # A write that is under way may make the folder again.
        for _ in range(5):
            shutil.rmtree(home.path / "store/runs/a", ignore_errors=True)
            time.sleep(0.1)
        create_or_resume(home.store, {}, "a")
        with pytest.raises(WorkflowFailureError):
            await asyncio.wait_for(handle.result(), 60)
    assert home.store.keys("runs/a") == ["runs/a/run.json"]


async def test_deleting_a_run_ends_no_workflow_of_another(scripted, client, home, status):
    give_baselines(home)
    async with scripted(CHATTER, **{"agent.max_turns": 200}) as (_, policy, _):
        await eventually(lambda: policy.prompts)
        # One differs from the running one by case alone. The other once had its workflow's id.
        create_or_resume(home.store, {}, "A")
        once = open_run("a").driver.model_copy(update={"first_execution": "earlier"})
        create_or_resume(home.store, {}, "b").status.write(RunStatus(state="running", driver=once))
        for name in "Ab":
            assert await asyncio.to_thread(main, ["delete", name]) == 0
        step = await client.get_workflow_handle("a/s000").describe()
        assert (step.status.name, await status()) == ("RUNNING", ("running", None))
