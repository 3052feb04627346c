"""The runs that earlier releases finished still open, and can be trained further."""

import json
from pathlib import Path

import pytest

from tests.stored.homes import HERE, OLD, unpack_finished_run
from tests.stored.record import READERS
from tests.support.steps import Stepper
from trainsmith import open_run
from trainsmith.episode.grade import grade
from trainsmith.errors import StoreError
from trainsmith.loop.update import build_batch
from trainsmith.policy.factory import open_policy
from trainsmith.types import FORMAT_VERSION
from trainsmith_cli.main import main


def test_todays_format_is_kept():
    assert (HERE / f"format-{FORMAT_VERSION}").exists(), "see tests/stored/record.py"


def within(new, old):
    """`new` without the fields that have been added since `old`."""
    if isinstance(old, dict):
        return {key: within(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(new, old, strict=True)]
    return old if isinstance(old, float) and new == pytest.approx(old) else new


@pytest.mark.parametrize("kept", [OLD, *sorted(HERE.glob("format-*"))], ids=lambda p: p.name)
def test_its_run_reads_as_it_did_and_trains_on(kept, home, tmp_path, capsys):
    unpack_finished_run(kept, home)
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


def test_a_changed_byte_of_an_adapter_is_named(nano):
    data = (file := Path(nano.adapter, "adapter_model.safetensors")).read_bytes()
    file.write_bytes(data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
    with pytest.raises(StoreError, match=f"{nano.adapter} is damaged"):
        open_policy(nano).logprobs(nano.checkpoint(1), [])
