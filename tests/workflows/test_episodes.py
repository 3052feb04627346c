"""Real workflows, probe, sandbox, runners and eval. Only the agent's words are scripted."""

import asyncio
import socket

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHistory

from tests.support import warm
from tests.support.command import logged
from tests.support.evidence import work_begun
from tests.support.jobs import quick_job
from tests.support.scripted import SUBMIT, call, write_and_submit
from tests.support.scripts import FOUR_STEPS, SEED, SOUND, give_baselines, misbehaving
from tests.support.waiting import eventually
from trainsmith.errors import PodLost, RequestRefused
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.runs.run import open_run
from trainsmith_cli.main import main
from workers.workflow_setup import replayer

SLIP = write_and_submit(quick_job(FOUR_STEPS | {"group_size = 8": "group_size = 1"}))
MEND = call("edit_file", path="config.toml", old="group_size = 1", new="group_size = 8") + SUBMIT


async def test_every_way_that_an_episode_can_end(scripted, client, home):
    home.store.put("secret", b"")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        faults = {
            "cpu_limit": "while True: pass",
            "memory_limit": "[bytearray(10**6) for _ in range(10**6)]",
            "output_limit": "while True: print('x' * 99)",
            "exit": "__import__('os')._exit(0)",
            "file_access": f"open({home.store.url('secret')!r})",
            "network": f"__import__('socket').create_connection({listener.getsockname()})",
        }
        scripts = [
            *([SOUND], [SLIP, MEND], [SLIP, SUBMIT, MEND], [SLIP, SUBMIT, SUBMIT, MEND], []),
            [call("list_files"), OSError("the sampler is down")],
            *([misbehaving(code)] for code in faults.values()),
            [SOUND],
        ]
        async with scripted(scripts) as (handle, policy, compute):
            assert (await handle.result())["steps_done"] == 1
            assert len(compute.names()) == 1
    run = open_run("a")
    first, second, third, invalid, silent, broken, *failed, last = results = run.episodes()

    assert [(r.outcome, r.attempts) for r in (first, second, third)] == [
        ("trained", n) for n in (1, 2, 3)
    ]
    assert first.post == second.post == third.post == last.post
    assert len(logged(home.path, "training_started")) == 1 + len(faults), "duplicates train once"
    assert first.reward - second.reward == pytest.approx(0.35 * 0.1)
    assert first.reward - third.reward == pytest.approx(0.35 * 0.19)
    assert any("config.toml:7: bad_value" in policy.chat.text(p.tokens) for p in policy.prompts)
    assert (invalid.outcome, invalid.attempts, invalid.turns, invalid.reward) == (
        "invalid",
        3,
        3,
        0,
    )
    assert (silent.outcome, silent.cause, silent.reward) == ("no_submission", "out of turns", -0.1)

    for result, cause in zip(failed, faults, strict=True):
        assert (result.outcome, result.reward, result.post) == ("job_failed", 0.35, None)
        assert result.cause.startswith(f"environment.py:37: {cause}: ")
    assert len(list(home.path.glob("logs/pod-*"))) == 1, "one runner lived through them all"
    assert list(home.path.glob("jobs/*")) == []

    assert (broken.outcome, broken.cause, broken.reward) == (
        "infra_failed",
        "the sampler is down",
        None,
    )
    assert (await client.get_workflow_handle(f"a/{broken.id}").describe()).status.name == "FAILED"
    archived = home.store.get(run.episode(broken.id).history_key).decode()
    assert WorkflowHistory.from_json("a", archived).events
    (batch,) = policy.batches
    rewards = [result.reward for result in results if result is not broken]
    mean = sum(rewards) / len(rewards)
    assert [t.advantage for t in batch] == pytest.approx([reward - mean for reward in rewards])

    await assert_histories_are_small_and_replay(client)


async def assert_histories_are_small_and_replay(client):
    histories = [h async for h in client.list_workflows().map_histories()]
    queues = set()
    for history in histories:
        await replayer().replay_workflow(history)
        for event in history.events:
            raw = event.SerializeToString()
            # A stack trace is as long as the paths of the checkout.
            trace = event.activity_task_failed_event_attributes.failure.stack_trace
            trace += event.activity_task_started_event_attributes.last_failure.stack_trace
            assert len(raw) - len(trace) < 5000
            assert b"load_environment" not in raw
            assert b"%d" % SEED not in raw
            queues.add(event.activity_task_scheduled_event_attributes.task_queue.name)
    assert queues == {"", "trainsmith", "agent", "probe", "train", "eval", "update", "pool"}


async def test_a_job_whose_pod_dies_is_trained_on_another(scripted, home):
    slow = misbehaving("__import__('time').sleep(1)")
    async with scripted([[slow], [SOUND]]) as (handle, _, compute):
        await eventually(lambda: any(kind == "job" for kind, _ in work_begun(home.path)))
        await asyncio.to_thread(compute.delete, compute.names()[0])
        await handle.result()
    first, second = open_run("a").episodes()
    assert (first.outcome, first.post) == ("trained", second.post)
    assert len(list(home.path.glob("logs/pod-*"))) == 2


@pytest.mark.slow
async def test_a_pod_may_die_as_it_starts_or_just_after_an_eval(scripted, home, monkeypatch):
    def die_once(runner, job):
        monkeypatch.setattr(RunnerClient, "discard", discard)
        raise PodLost("it does not answer")

    discard = RunnerClient.discard
    monkeypatch.setattr(RunnerClient, "discard", die_once)
    give_baselines(home)
    async with scripted([[SOUND], []]) as (handle, _, compute):
        await eventually(compute.names)
        compute._children[compute.names()[0]].kill()
        await handle.result()
    assert open_run("a").episodes()[0].outcome == "trained"
    assert (len(logged(home.path, "training_started")), list(home.path.glob("jobs/*"))) == (1, [])


async def resume(client, **settings):
    return await client.execute_workflow("OuterLoop", settings, id="a", task_queue=WORKFLOW_QUEUE)


def status(capsys):
    assert main(["status", "a"]) == 0
    return capsys.readouterr().out


async def test_too_many_failures_halt_the_step_and_pause_the_run(scripted, client, home, capsys):
    give_baselines(home)
    # Later turns go first, so two long episodes could keep the others from ever starting.
    scripts = [[RequestRefused("no sampler")] * 9] * 3 + [[call("list_files")] * 200]
    settings = {"breaker.failed_share": 0.5, "agent.max_turns": 200}
    async with scripted(scripts, **settings) as (handle, policy, _):
        assert (await handle.result())["state"] == "paused"
        assert open_run("a").episodes() == [], "no failure is recorded, and the rest were halted"
        said = status(capsys)
        assert "3 of the 4 episodes of step 0 failed (over breaker.failed_share, 0.5): no" in said
        assert "go on with: trainsmith resume a" in said
        sampled = len(policy.prompts) - 3
        # Replies that soon fill the context.
        policy._replies = dict.fromkeys(policy._replies, "so " * 3000)
        assert (await resume(client))["state"] == "finished"
    results = open_run("a").episodes()
    assert [result.outcome for result in results] == ["no_submission"] * 4
    assert len(policy.prompts) - 3 == sum(result.turns for result in results) >= sampled + 4


async def test_tied_steps_change_nothing_and_pause_the_run_once(scripted, client, home, capsys):
    give_baselines(home)
    settings = {"steps": 4, "breaker.tied_steps": 2, "tasks.families": ["calc_chain"]}
    async with scripted([[], []], **settings, **{"agent.max_turns": 1}) as (handle, policy, _):
        paused = await handle.result()
        assert (paused["state"], paused["steps_done"]) == ("paused", 2)
        assert "2 of the 2 groups of steps 0 to 1 gave no gradient" in status(capsys)
        assert (await resume(client))["state"] == "finished"
    run = open_run("a")
    assert (run.checkpoint(4), policy.batches) == (run.checkpoint(0), [])


async def test_a_damaged_record_stops_the_run_by_name_and_costs_no_episode(scripted, client, home):
    give_baselines(home)
    key = "runs/a/steps/000/s000-g00-e00/turn-000-sampled.json"
    async with scripted([[], [], []], **{"agent.max_turns": 1}) as (handle, _, _):
        # No worker gets a turn before this, as they share the test's event loop.
        home.store.put(key, b'{"format_ver')
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        assert f"{home.store.url(key)} is damaged" in failure.value.cause.message
        home.store.delete(key)
        await resume(client)
    assert [result.outcome for result in open_run("a").episodes()] == ["no_submission"] * 3


async def test_an_episode_that_gets_no_pod_stops_the_run_and_is_kept(scripted, client, home):
    give_baselines(home)
    async with scripted([[SOUND], [], []], **{"compute.boot_seconds": 0.01}) as (handle, _, _):
        # A warm runner could answer the first call that it gets.
        with warm.cold(), pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        assert "1 of the 3 episodes of step 0 failed: no pod" in failure.value.cause.message
        await resume(client, **{"compute.boot_seconds": 300})
    assert open_run("a").episodes()[0].outcome == "trained"


async def test_a_cancelled_run_records_no_failure_and_stops_its_job(scripted, client, home):
    endless = misbehaving("__import__('time').sleep(999)")
    async with scripted([[endless], [endless]]) as (handle, policy, _):
        await eventually(lambda: any(kind == "job" for kind, _ in work_begun(home.path)))
        rival = await client.start_workflow(
            "OuterLoop", {"name": "a"}, id="b", task_queue=WORKFLOW_QUEUE
        )
        with pytest.raises(WorkflowFailureError) as failure:
            await rival.result()
        assert "already running" in failure.value.cause.message
        assert open_run("a").state == "running"
        await handle.cancel()
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        await eventually(lambda: logged(home.path, "training_cancelled"), seconds=45)
    assert (await handle.describe()).status == WorkflowExecutionStatus.CANCELED
    assert (open_run("a").state, open_run("a").episodes(), policy.batches) == ("cancelled", [], [])
