"""The model of a `teach` leaves the store for its folder, and is never lost on the way."""

import os
import shutil
from pathlib import Path

import pytest

from trainsmith.episode.grade import grade_episode
from trainsmith.episode.trained_models import keep_weights
from trainsmith.errors import UsageError, never_interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import update_agent
from trainsmith.models.loading import locate
from trainsmith.results.export import model_folder
from trainsmith.results.study import delivery
from trainsmith.results.study.delivery import deliver_model
from trainsmith.runs.records import AppliedTurn, Checkpoint, OpeningPrompt, TrainedModel
from trainsmith.runs.run import open_ref
from trainsmith.types import Score, Training, Verdict
from trainsmith_cli.teach.teach import open_teach

MODEL, WEIGHTS = "nano-small", "model.safetensors"


@pytest.fixture
def run(home):
    """A finished `teach`, whose model is still in the store."""
    run = open_teach(home, {}, "sft", "ledger")
    episode, score = run.step(0)[0], Score(score=1, items=1)
    episode.prompt.write(OpeningPrompt(messages=[], baselines={MODEL: 0}))
    job = {"config.toml": ""}
    episode.turn(0).applied.write(AppliedTurn(text="", replies=[], files=job, submitted=True))
    episode.turn(0).verdict.write(Verdict(base_model=MODEL))
    episode.round(0).training.write(Training())
    parts = [Path(locate(MODEL), WEIGHTS).read_bytes()]
    weights = dict(keep_weights(run.store, episode, parts, never_interrupt))
    episode.trained_model.write(TrainedModel(**weights, fresh=score, untrained={MODEL: 0}))
    episode.score.write(score)
    grade_episode(run, episode)
    run.first_checkpoint.commit(Checkpoint(state="", sampler=""))
    update_agent(run, 0, None, never_interrupt)
    return open_ref(home.store, run.ref)


def stored(run):
    return run.store.keys(f"{run.step(0)[0].folder}/weights")


def contents(folder):
    """But for the card, which names its folder."""
    files = (path for path in folder.rglob("*.*") if path.name != "README.md")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_the_store_keeps_no_copy_and_any_whole_folder_supplies_another(run, tmp_path):
    assert stored(run)
    first = contents(deliver_model(run, tmp_path / "a"))
    assert not stored(run) and Path(WEIGHTS) in first
    assert contents(deliver_model(run, tmp_path / "b")) == first
    (tmp_path / "b" / WEIGHTS).write_bytes(b"trained further")
    assert contents(deliver_model(run, tmp_path / "c")) == first
    with pytest.raises(UsageError, match="was changed or deleted"):
        deliver_model(run, tmp_path / "b")


def test_a_folder_that_is_gone_is_named_and_one_that_moved_can_be_found(run, tmp_path):
    first = contents(deliver_model(run, tmp_path / "a"))
    shutil.move(tmp_path / "a", tmp_path / "moved")
    with pytest.raises(UsageError, match=f"was in {tmp_path / 'a'}.*trainsmith delete {run.name}"):
        deliver_model(run, tmp_path / "b")
    assert not (tmp_path / "b").exists()
    deliver_model(run, tmp_path / "moved")
    assert contents(deliver_model(run, tmp_path / "b")) == first


def test_the_store_keeps_its_copy_until_the_folder_is_on_disk(run, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(model_folder, "move_into", fail)
        with pytest.raises(OSError, match="full"):
            deliver_model(run, tmp_path / "a")
    assert stored(run)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        deliver_model(run, tmp_path / "a")
    assert stored(run)
    shutil.rmtree(tmp_path / "a")
    assert (deliver_model(run, tmp_path / "a") / WEIGHTS).exists() and not stored(run)


@pytest.mark.parametrize("changed", [False, True])
def test_a_hand_over_that_was_cut_short_ends_if_the_folder_is_whole(
    run, tmp_path, monkeypatch, changed
):
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "hand_over", lambda *_: None)
        folder = deliver_model(run, tmp_path / "a")
    if changed:
        (folder / WEIGHTS).write_bytes(b"trained further")
    deliver_model(run, folder)
    assert bool(stored(run)) == changed and not any(tmp_path.glob(".*"))


def test_a_teach_cannot_be_extended_to_choose_another_model(run):
    with pytest.raises(UsageError, match="cannot be extended"):
        create_or_resume(run.store, {"steps": 2}, run.name)
    assert create_or_resume(run.store, {}, run.name).config.steps == 1
