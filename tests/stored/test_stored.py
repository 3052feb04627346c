"""What earlier releases stored still opens, and their workflows still replay."""

import gzip
import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner
from temporalio.workflow import NondeterminismError

from tests.stored.record import READERS, features
from tests.support.steps import Stepper
from trainsmith import open_run
from trainsmith.episode.grade import grade
from trainsmith.errors import StoreError
from trainsmith.loop.plans import plan_of
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import build_batch
from trainsmith.policy.factory import open_policy
from trainsmith.types import FORMAT_VERSION
from trainsmith_cli.main import main
from workers.workflow_setup import WORKFLOWS
from workflows.episode import Episode

HERE = Path(__file__).parent
each_release = pytest.mark.parametrize("kept", sorted(HERE.glob("format-*")), ids=lambda p: p.name)


def entries(kept):
    lines = gzip.decompress((kept / "histories.jsonl.gz").read_bytes()).splitlines()
    return list(map(json.loads, lines))


async def replay(kept):
    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=pydantic_data_converter,
        workflow_runner=UnsandboxedWorkflowRunner(),
    )

    async def histories():
        for entry in entries(kept):
            yield WorkflowHistory.from_json(entry["id"], entry["history"])

    await replayer.replay_workflows(histories())


def test_todays_format_is_kept_with_every_workflow():
    kept = HERE.glob(f"format-{FORMAT_VERSION}*")
    recorded = {each[0] for folder in kept for entry in entries(folder) for each in features(entry)}
    assert recorded == {workflow.__name__ for workflow in WORKFLOWS}


@each_release
async def test_its_histories_replay(kept):
    await replay(kept)


async def test_a_workflow_that_takes_another_path_does_not(monkeypatch):
    async def skip_the_agent(_):
        return False

    monkeypatch.setattr(Episode, "_write_valid_job", skip_the_agent)
    with pytest.raises(NondeterminismError):
        await replay(HERE / "format-1")


def within(new, old):
    """`new` without the fields that have been added since `old`."""
    if isinstance(old, dict):
        return {key: within(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(new, old, strict=True)]
    return old if isinstance(old, float) and new == pytest.approx(old) else new


@each_release
def test_its_run_reads_as_it_did_and_trains_on(kept, home, tmp_path, capsys):
    shutil.unpack_archive(kept / "run.zip", home.path)
    for name, expected in json.loads((kept / "run.json").read_text()).items():
        assert main([*READERS[name], "--json"]) == 0
        lines = capsys.readouterr().out.replace(str(home.path), "HOME").splitlines()
        assert within(list(map(json.loads, lines)), expected) == expected
    run = open_run("nano")
    for episode in run.step(0):
        assert grade(episode).reward == episode.result.read().reward
        assert main(["show", "nano", episode.assignment.id]) == 0
    assert main(["export", "nano", str(tmp_path / "adapter")]) == 0

    (sampled,) = batch = build_batch(run, 0)[:1]
    assert open_policy(run).logprobs(run.checkpoint(0), batch)[0] == pytest.approx(
        sampled.logprobs, abs=1e-3
    )
    same = {"tasks.group_size": 4, "agent.max_turn_tokens": run.config.agent.max_turn_tokens}
    update = Stepper(home, "nano", same).step([0, 1, 0, 1])
    assert (update.parent, update.updated) == (run.checkpoint(1), True)


def test_a_changed_byte_of_an_adapter_is_named(home):
    shutil.unpack_archive(HERE / "format-1/run.zip", home.path)
    run = open_run("nano")
    data = (file := Path(run.adapter, "adapter_model.safetensors")).read_bytes()
    file.write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
    with pytest.raises(StoreError, match=f"{run.adapter} is damaged"):
        open_policy(run).logprobs(run.checkpoint(1), [])


def test_a_run_keeps_the_pool_that_it_had(home):
    starts = (entry["history"]["events"][0] for entry in entries(HERE / "format-1"))
    inputs = re.findall(r'"data": "(.*?)"', json.dumps(list(starts)))
    plans = [
        each["plan"] for each in map(json.loads, map(b64decode, inputs)) if "plan" in str(each)[:9]
    ]
    plan = next(plan for plan in plans if not plan["runpod"])
    assert (
        plan_of(create_or_resume(home.store, {"compute": plan["compute"]}, "a")).pool_id
        == plan["pool_id"]
    )
