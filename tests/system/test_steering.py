"""Pause, resume and cancel, as plain signals and as commands."""

import asyncio
import json
import threading

import pytest
from temporalio.client import WorkflowFailureError

from activities import bookkeeping
from tests.support.command import logged
from tests.support.scripted import call
from tests.support.scripts import give_baselines, misbehaving
from tests.support.waiting import eventually
from trainsmith.loop.plans import plan_of
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.runs.presence import Presence, be_present
from trainsmith.runs.records import RunStatus
from trainsmith.runs.run import open_run
from trainsmith_cli.main import main
from workers.client import reach_server

LONG = {"agent.max_turns": 200}
CHATTER = [[call("list_files")] * 200] * 2


@pytest.fixture
def command(server, monkeypatch, capsys):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    async def run(*words):
        assert await asyncio.to_thread(main, words) == 0
        return capsys.readouterr().out

    return run


def cut_short(policy):
    """Replies that soon fill the context."""
    policy._replies = dict.fromkeys(policy._replies, "so " * 3000)


async def test_a_paused_run_samples_nothing_and_goes_on_where_it_was(scripted, home, command):
    give_baselines(home)
    async with scripted(CHATTER, **LONG) as (handle, policy, _):
        await eventually(lambda: len(policy.prompts) > 3)
        assert "a is paused" in await command("pause", "a", "--wait")
        status, sampled = json.loads(await command("status", "a", "--json")), len(policy.prompts)
        assert (status["state"], status["paused_by"], open_run("a").episodes()) == (
            "paused",
            "user",
            [],
        )
        assert all(queue["pollers"] for queue in status["queues"])
        await asyncio.sleep(1.5)
        assert (len(policy.prompts), (await handle.describe()).status.name) == (sampled, "RUNNING")
        cut_short(policy)
        await handle.signal("resume")
        assert (await handle.result())["state"] == "finished"
    assert len(policy.prompts) == sum(result.turns for result in open_run("a").episodes())


async def test_a_pause_that_is_taken_back_at_once_loses_nothing(scripted, home):
    give_baselines(home)
    async with scripted(CHATTER, **LONG) as (handle, policy, _):
        await eventually(lambda: policy.prompts)
        for signal in ("pause", "resume", "pause", "resume"):
            await handle.signal(signal)
            await asyncio.sleep(0.1)
        cut_short(policy)
        assert (await handle.result())["state"] == "finished"
    assert len(policy.prompts) == sum(result.turns for result in open_run("a").episodes())


@pytest.mark.parametrize("paused", [False, True])
async def test_the_cancel_signal_ends_a_run_that_can_be_resumed(scripted, client, home, paused):
    give_baselines(home)
    async with scripted(CHATTER, **LONG) as (handle, policy, _):
        await eventually(lambda: policy.prompts)
        if paused:
            await handle.signal("pause")
            await eventually(lambda: open_run("a").state == "paused")
        await handle.signal("cancel")
        assert (await handle.result())["state"] == open_run("a").state == "cancelled"
        assert open_run("a").episodes() == []
        cut_short(policy)
        await client.execute_workflow("OuterLoop", id="a", task_queue=WORKFLOW_QUEUE)
    assert [result.outcome for result in open_run("a").episodes()] == ["no_submission"] * 2


async def test_a_pause_keeps_the_job_under_way_and_begins_no_other(scripted, home, command):
    give_baselines(home)
    jobs = [[misbehaving(f"__import__('time').sleep(0.{digit})")] for digit in (4, 5)]
    async with scripted(jobs):
        await eventually(lambda: logged(home.path, "training_started"))
        await command("pause", "a", "--wait")
        assert [result.outcome for result in open_run("a").episodes()] == ["trained"]
        assert len(logged(home.path, "training_started")) == 1
        assert "a is cancelled" in await command("cancel", "a", "--wait")


async def test_a_run_that_no_worker_serves_is_not_taken_up_after_a_cancel(home, capsys):
    run = create_or_resume(home.store, {}, "a")
    async with reach_server(home) as server:
        await server.client.start_workflow("OuterLoop", id="a", task_queue=WORKFLOW_QUEUE)
        assert server.temporary
    assert await asyncio.to_thread(main, ["cancel", "a"]) == 0
    async with reach_server(home) as server:
        described = await server.client.get_workflow_handle("a").describe()
    assert (run.state, described.status.name) == ("cancelled", "TERMINATED")
    assert main(["pause", "a"]) == 2
    assert "a is cancelled, so it cannot be paused" in capsys.readouterr().err


async def test_temporals_own_cancellation_counts_between_two_steps(scripted, client, home):
    give_baselines(home)
    async with scripted([[], []]) as (handle, _, _):
        await handle.result()
        held = threading.Event()
        with pytest.MonkeyPatch.context() as patch:
            # By then the run counts as running.
            patch.setattr(bookkeeping, "plan_of", lambda *given: held.wait(30) and plan_of(*given))
            handle = await client.start_workflow(
                "OuterLoop", {"steps": 2}, id="a", task_queue=WORKFLOW_QUEUE
            )
            await eventually(lambda: open_run("a").state == "running")
            await handle.cancel()
            held.set()
            with pytest.raises(WorkflowFailureError):
                await handle.result()
    assert open_run("a").state == "cancelled"


def test_a_run_that_another_server_drives_is_left_alone(home, capsys):
    run = create_or_resume(home.store, {}, "a")
    run.status.write(RunStatus(state="running"))
    there = Presence(home="another", host="big-box", server="b", route="b", run=run.uid)
    with be_present(home, there):
        for words in (["cancel", "a"], ["delete", "a"], ["run", "--name=a", "--steps=77"]):
            assert main(words) == 2
            assert "is being driven from big-box" in capsys.readouterr().err
    assert (run.state, open_run("a").config) == ("running", run.config)
