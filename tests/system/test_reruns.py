"""A failed episode, played again after its step has closed: by a reset, and by `retry`.

TRAINSMITH_SCREENSHOT names a file for the web UI's picture of a failed episode, which the manual
shows.
"""

import asyncio
import json
import os
import re
import uuid

import pytest
from playwright.async_api import expect
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from activities import eval as eval_activities
from tests.support.command import logged, started
from tests.support.scripted import call
from tests.support.scripts import SOUND, give_baselines
from tests.support.waiting import eventually
from trainsmith.errors import RequestRefused
from trainsmith.runs.reruns import versions
from trainsmith.runs.run import open_run
from trainsmith_cli.main import main

LABELS = ("Run", "Step", "Family", "Outcome", "BaseModel", "Reward")
FAILED = "s000-g00-e00"
DOWN = [call("list_files"), OSError("the sampler is down")]
LOST_AND_TWO_MORE = [DOWN, [], [call("submit_job")] * 3]


def adopted(home):
    """Every byte that the update was made from, or that it made."""
    keys = home.store.keys("runs/a/steps")
    return {key: home.store.get(key) for key in keys}


def outcomes():
    results = (each.result.find() for each in versions(open_run("a"), FAILED))
    return [result and result.outcome for result in results]


@pytest.mark.slow
async def test_a_reset_in_the_web_ui_makes_a_revision(scripted, server, client, home, tab):
    give_baselines(home)
    page = tab.page
    await page.set_viewport_size({"width": 1280, "height": 1100})
    async with scripted(LOST_AND_TWO_MORE) as (handle, policy, _):
        await handle.result()
        before, sampled = adopted(home), len(policy.prompts)
        policy.mend(open_run("a").episode(FAILED).assignment, 1, SOUND)

        await page.goto(f"{server.ui}/namespaces/default/workflows")
        await page.get_by_test_id("toggle-manual-query").click()
        await page.locator("#query").fill('Run="a" AND Outcome="infra_failed"')
        await page.keyboard.press("Enter")
        episodes = page.get_by_role("link", name=re.compile("s000-g"))
        await expect(episodes).to_have_text([f"a/{FAILED}"], timeout=60_000)
        await episodes.click()
        await page.get_by_text("the sampler is down").first.wait_for()
        await page.get_by_text("turn 1: list_files").first.wait_for()
        if picture := os.environ.get("TRAINSMITH_SCREENSHOT"):
            await page.screenshot(path=picture)

        await page.get_by_role("button", name="Reset", exact=True).click()
        modal = page.get_by_test_id("reset-confirmation-modal").filter(visible=True)
        await modal.get_by_test_id("workflow-reset-event-id-select-button").click()
        await modal.get_by_role("option").first.click()
        await modal.get_by_test_id("confirm-modal-button").click()
        await eventually(lambda: outcomes() == ["infra_failed", "trained"])
        await client.get_workflow_handle(f"a/{FAILED}").result()
        await page.goto(f"{server.ui}/namespaces/default/workflows/a%2F{FAILED}")
        await page.get_by_text(re.compile(r'"revision":\s*1')).first.wait_for()

    assert len(policy.prompts) == sampled + 1, "the first turn was kept"
    assert (adopted(home), len(policy.batches)) == (before, 1)
    assert open_run("a").episodes()[0].outcome == "infra_failed"
    labels = (await client.get_workflow_handle(f"a/{FAILED}").describe()).search_attributes
    revised = versions(open_run("a"), FAILED)[1].result.read()
    assert {name: values[0] for name, values in labels.items() if name in LABELS} == dict(
        zip(
            LABELS,
            ("a", 0, "calc_chain", "trained", revised.base_model, revised.reward),
            strict=True,
        )
    )


async def reset_to_its_last_activity(client, workflow_id, activity):
    history = await client.get_workflow_handle(workflow_id).fetch_history()
    scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
    *_, last = (each for each in scheduled if each.activity_type.name == activity)
    await client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=workflow_id),
            workflow_task_finish_event_id=last.workflow_task_completed_event_id,
            request_id=str(uuid.uuid4()),
        )
    )


async def test_retry_and_reset_go_on_from_the_stage_that_failed(
    scripted, server, client, home, monkeypatch, capsys
):
    def refuse(*_, **__):
        raise RequestRefused("the eval is down")

    async def retry(status):
        words = ("retry", "a", FAILED, "--no-workers")
        with started(home.path, *words, TEMPORAL_ADDRESS=server.address) as command:
            await asyncio.to_thread(command.finish, status)
        return command.output

    give_baselines(home)
    outage = monkeypatch.context()
    outage.__enter__().setattr(eval_activities, "score_job", refuse)
    async with scripted([[SOUND], [], []]) as (handle, policy, _):
        await handle.result()
        before, sampled = adopted(home), len(policy.prompts)
        assert f"{FAILED} failed again: the eval is down" in await retry(status=1)
        outage.__exit__(None, None, None)

        # It wakes up holding a lease that is long over.
        await reset_to_its_last_activity(client, f"a/{FAILED}", "score_job")
        await eventually(lambda: outcomes() == ["infra_failed", "infra_failed", "trained"])
        assert "ended as trained, and would again" in await retry(status=2)
    assert (adopted(home), len(policy.prompts)) == (before, sampled)
    assert len(logged(home.path, "training_started")) == 1, "the weights were still on the pod"

    capsys.readouterr()
    assert main(["episodes", "a", "--revisions", "--json"]) == 0
    rows = map(json.loads, capsys.readouterr().out.splitlines())
    assert [row["revision"] for row in rows] == [0, 1, 2, 0, 0]
    assert main(["show", "a", FAILED, "--revision=2"]) == 0
    assert "This is rerun 2, which is in no update." in capsys.readouterr().out


async def test_retry_finishes_an_episode_whose_history_replays(
    scripted, server, home, tmp_path, capsys
):
    give_baselines(home)
    async with scripted(LOST_AND_TWO_MORE) as (handle, policy, _):
        await handle.result()
        policy.mend(open_run("a").episode(FAILED).assignment, 1, "Nothing.")
        words = ("retry", "a", FAILED, "--no-workers")
        with started(home.path, *words, TEMPORAL_ADDRESS=server.address) as command:
            await asyncio.to_thread(command.finish)
    assert f"Rerun 1 of {FAILED}: no_submission, reward -0.100" in command.output

    async def replay(*words):
        return await asyncio.to_thread(main, ["replay", *words]), "".join(capsys.readouterr())

    status, said = await replay("a", FAILED)
    assert (status, "The workflow failed: the sampler is down" in said) == (0, True)
    history = home.store.get(open_run("a").episode(FAILED).history_key)
    (file := tmp_path / "history.json").write_bytes(history.replace(b"agent_turn", b"other_turn"))
    status, said = await replay("--file", str(file))
    assert (status, "do NOT fit today's code" in said) == (1, True)
    file.write_text("[]")
    status, said = await replay("--file", str(file))
    assert (status, "is not a workflow's history" in said) == (2, True)


async def test_a_step_waits_for_an_episode_that_is_still_being_played(scripted, client, home):
    give_baselines(home)
    # No worker serves this queue, so it holds the id as a slow reset would.
    holder = await client.start_workflow("Episode", id=f"a/{FAILED}", task_queue="nobody")
    async with scripted([[], []]) as (handle, policy, _):
        await eventually(lambda: policy.prompts and open_run("a").episodes())
        await holder.terminate()
        assert (await handle.result())["state"] == "finished"
    assert [result.outcome for result in open_run("a").episodes()] == ["no_submission"] * 2
