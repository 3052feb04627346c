"""Episodes of several rounds, through the real workflows, sandbox, runner and eval."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError

from tests.support.command import logged
from tests.support.evidence import logprob_shift
from tests.support.marked import marked_family, marks_in, sft
from tests.support.scripted import write_and_submit
from trainsmith.config import AgentConfig
from trainsmith.engine import TrainRequest
from trainsmith.episode.agent.turns import TokenAgent
from trainsmith.episode.eval_sets import EvalSet
from trainsmith.errors import ProviderDown
from trainsmith.loop.update import build_batch
from trainsmith.policy.factory import open_policy
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.runs.run import open_run
from trainsmith_cli.main import main
from workers.workflow_setup import replayer

STOP, BUDGET = "That will do.", 9000


def job(**settings):
    return write_and_submit({"config.toml": sft(**settings)})


def spy(monkeypatch, owner, name, note):
    real = getattr(owner, name)

    def noting(*arguments):
        note(*arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, noting)


async def test_rounds(scripted, client, home, tmp_path, monkeypatch, capsys):
    family, requests, evals = marked_family(tmp_path), [], []
    spy(monkeypatch, RunnerClient, "train", lambda _, job, request, *__: requests.append(request))
    spy(monkeypatch, EvalSet, "score", lambda own, _, job, __: job and evals.append(own.source))
    scripts = [
        [job(), job(model="round-1", steps=1, lr=1e-9), job(model="round-2", lr=1.0, steps=3)],
        [job(seq_len=2), job(model="round-1"), job(seq_len=2), job(steps=999), job(), STOP],
        [STOP, job(seq_len=2), STOP],
    ]
    settings = {
        "tasks.families": [family],
        "job.base_models": ["nano-small"],
        "job.max_trained_tokens": BUDGET,
        "agent.rounds": 3,
        "agent.max_turns": 6,
        "agent.max_context_tokens": 20_000,
        "compute.schedule": "planned",
    }
    async with scripted(scripts, **settings) as (handle, policy, _):
        await handle.result()
    run = open_run("a")
    (went_on, mended, failed), results = run.step(0), run.episodes()
    told = [policy.chat.text(prompt.tokens) for prompt in policy.prompts]

    first, same, ruined = (played.dev.read().score.score for played in went_on.rounds())
    assert first == same > 0.5 > ruined, "a step of no size keeps what round 1 had learned"
    assert [(r.outcome, r.best_round, r.attempts) for r in results] == [
        ("trained", 2, 1),
        ("trained", 2, 3),
        ("job_failed", None, 1),
    ]
    (bar,) = run.references()
    assert results[0].post == results[1].post > 0.5 and bar.result.read().outcome == "trained"
    assert sorted(evals) == ["dev rows"] * 4 + ["hidden rows"] * 3, "one hidden eval an episode"

    assert "every row is longer" in mended.turn(0).feedback.read().text
    assert "steps fit; nothing was submitted" in mended.turns()[3].applied.replies[-1]["content"]
    assert [turn.verdict.problems[0].cause for turn in mended.turns()[1:3]] == [
        "over_limit",
        "same_job",
    ]
    assert [turn.applied.stopped for turn in failed.turns()] == [False, False, True]

    used = [played.training.read().trained_tokens for played in went_on.rounds()]
    left = [r.limits.trained_tokens for r in requests if r.start]
    assert left == [BUDGET - used[0], BUDGET - used[0] - used[1]]
    assert results[0].speed == pytest.approx(1 - sum(used) / BUDGET)

    stored = [home.store.get(key) for key in home.store.keys(run.step_folder(0))]
    reached = "".join([*told, *map(TrainRequest.model_dump_json, requests), *map(str, stored)])
    assert marks_in("".join(told), family, "dev")
    assert not marks_in(reached, family, "hidden", "test")

    assert not [key for key in home.store.keys(run.folder) if "/weights/" in key]
    assert list(home.path.glob("jobs/*")) == []
    (batch,) = policy.batches
    assert "Dev score: " in policy.chat.text(batch[0].tokens)

    assert main(["show", "a", went_on.assignment.id]) == 0
    shown = capsys.readouterr().out
    assert f"== round 2, from round 1: dev score {same:.3f}" in shown
    assert '-model.name = "nano-small"' in shown and '+model.name = "round-1"' in shown
    async for history in client.list_workflows().map_histories():
        await replayer().replay_workflow(history)


async def test_no_pod_is_leased_while_the_agent_thinks_and_no_round_is_played_twice(
    scripted, client, home, tmp_path, monkeypatch
):
    def lease_state(_agent, _run, episode, number, _interrupt):
        if episode.assignment.member == 0:
            holders.append(asyncio.run_coroutine_threadsafe(leased(), loop).result())

    async def leased():
        pools = client.list_workflows("WorkflowType = 'PodPool' AND ExecutionStatus = 'Running'")
        states = [await client.get_workflow_handle(pool.id).query("state") async for pool in pools]
        users = [pod["holder"] for state in states for pod in state["pods"] if pod["holder"]]
        return [user["workflow_id"] for user in users if user["workflow_id"] == "a/s000-g00-e00"]

    holders, loop = [], asyncio.get_running_loop()
    spy(monkeypatch, TokenAgent, "sample", lease_state)
    settings = {
        "tasks.families": [marked_family(tmp_path)],
        "job.base_models": ["nano-small"],
        "job.max_trained_tokens": BUDGET,
        "agent.rounds": 2,
    }
    scripts = [[job(), ProviderDown("the key has expired")], []]
    async with scripted(scripts, **settings) as (handle, policy, _):
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        episode = open_run("a").step(0)[0]
        policy.mend(episode.assignment, 1, job(model="round-1", steps=2))
        await client.execute_workflow("OuterLoop", {}, id="a", task_queue=WORKFLOW_QUEUE)
    begun = [event["job"] for event in logged(home.path, "training_started")]
    assert [begun.count(played.job_id("")) for played in episode.rounds()] == [1, 1]
    assert (episode.result.read().outcome, holders) == ("trained", [[], [], []])


async def test_the_nano_agent_is_updated_on_episodes_of_two_rounds(scripted):
    usual = {key: getattr(AgentConfig(), key) for key in ("max_turn_tokens", "max_context_tokens")}
    settings = {f"agent.{key}": value for key, value in usual.items()}
    settings |= {"agent.rounds": 2, "agent.max_turns": 6, "tasks.group_size": 4}
    async with scripted([], **settings) as (handle, _, _):
        await handle.result()
    run = open_run("a")
    update, policy = run.update(0).read(), open_policy(run)
    assert update.updated and update.max_logprob_gap < 1e-3
    after_feedback = [
        policy.chat.text(each.tokens[: each.sampled[-1]]) for each in build_batch(run, 0)
    ]
    assert sum("Round 1 of 2:" in text for text in after_feedback) >= 2
    shift = logprob_shift(run, 0)
    assert shift.above_average > 0 > shift.below_average
