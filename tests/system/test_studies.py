"""Held-out checks, `eval`, `teach` and a family's file, through the real commands and workflows."""

import json
import signal
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.command import logged, started, trainsmith
from tests.support.evidence import finished_work, work_begun
from tests.support.jobs import DEEP_HOPS
from trainsmith import check_job, open_run, read_job
from trainsmith.episode.eval_sets import FRESH, eval_set_for
from trainsmith.models.chat import ChatFormat
from trainsmith.models.decoding import Decoder

SMALL = ("tasks.per_step=1", "tasks.group_size=4", "tasks.variants=1", "eval.items=30")
RUN = ("run", "--seed=1", "--steps=1", *(f"--set={setting}" for setting in SMALL))
HELD_OUT = ("--set=held_out.every=1", "--set=held_out.episodes=2")
EVAL = ("eval", "pilot", "--tasks=2", "--seed=2", "--set=fixed_job.steps=4", "--json")
STUDY = "eval-pilot-2-seed2"


def output(home, *arguments):
    done = trainsmith(home, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A home with a trained agent, and the `up` that serves it."""
    home = tmp_path_factory.mktemp("studies")
    with started(home, "up") as up:
        up.wait_until(lambda: "Ctrl-C stops" in up.output)
        output(home, *RUN, "--name=pilot", *HELD_OUT)
        yield home, up
        up.process.send_signal(signal.SIGTERM)
        up.finish()


@pytest.mark.slow
def test_held_out_checks_measure_the_agent_and_leave_its_training_as_it_was(served):
    home, _ = served
    output(home, *RUN, "--name=plain")
    pilot, plain = open_run("pilot", home), open_run("plain", home)
    assert pilot.episodes() == plain.episodes()
    start, end, plain_end = (
        Path(at.sampler).name
        for at in (pilot.checkpoint(0), pilot.checkpoint(1), plain.checkpoint(1))
    )
    assert start != end == plain_end

    rows = map(json.loads, output(home, "episodes", "pilot", "--held-out", "--json").splitlines())
    assert [(row["id"], row["family"]) for row in rows] == [
        (f"h00{step}-g0{group}-e00", "triage") for step in (0, 1) for group in (0, 1)
    ]
    first, last = json.loads(output(home, "status", "pilot", "--json"))["findings"]["held_out"]
    gain = last["means"]["reward"]["mean"] - first["means"]["reward"]["mean"]
    assert (last["step"], last["gain"]["reward"]["mean"]) == (1, pytest.approx(gain))
    assert pilot.update(1).find() is None


def test_an_eval_pairs_its_entrants_and_outlives_its_command_and_a_worker(served):
    home, up = served
    with started(home, *EVAL) as command:
        command.wait_until(
            lambda: len(list(home.glob(f"store/runs/{STUDY}/*/*/*/result.json"))) > 1
        )
        command.kill_all()
    finished, before = finished_work(open_run(STUDY, home)), work_begun(home)
    up.child("workers.models").kill()
    found = json.loads(output(home, *EVAL))
    assert finished and finished.isdisjoint(work_begun(home) - before)

    study = open_run(STUDY, home)
    assert list(found["entrants"]) == ["pilot@1", "untrained", "sound", "unchanged"]
    players = [study.player(episode.assignment) for episode in study.step(0)[:2]]
    assert players == [open_run("pilot", home).checkpoint(1), study.checkpoint(0)]
    sound, unchanged = study.episodes()[2::4], study.episodes()[3::4]
    assert all(each.post == each.best_pre for each in unchanged)
    gaps = [one.reward - other.reward for one, other in zip(sound, unchanged, strict=True)]
    pair = found["differences"][-1]
    assert (pair["first"], pair["second"], pair["validity"]["mean"]) == ("sound", "unchanged", 0)
    assert pair["reward"]["low"] <= pair["reward"]["mean"] == pytest.approx(sum(gaps) / 2)
    assert min(gaps) > 0
    assert "pilot@1 - untrained" in output(home, "status", STUDY)
    assert "final rows-0.jsonl" in output(home, "show", STUDY, sound[0].id)


def test_teach_hands_back_the_model_that_was_scored(served, tmp_path, sandbox):
    home, _ = served
    (family := tmp_path / "deep.py").write_text(DEEP_HOPS)
    folder = tmp_path / "the model"
    command = ("teach", "pilot", f"--family={family}", "--attempts=4", "--seed=3", "--json")
    found = json.loads(output(home, *command, f"--out={folder}"))
    best, run = found["best"], open_run(found["name"], home)
    assert best["chosen_on"] == max(each["post"] or 0 for each in found["attempts"]) > 0

    model = AutoModelForCausalLM.from_pretrained(folder)
    chat = ChatFormat(AutoTokenizer.from_pretrained(folder))
    decoder = Decoder(model, chat.stop_tokens, 1.0)
    chosen_on, fresh = (eval_set_for(run.config, found["family"], 0, at) for at in (0, FRESH))
    scores = [
        eval_set.score(
            best["base_model"], None, lambda asked: decoder.generate(asked.prompts)
        ).score
        for eval_set in (chosen_on, fresh)
    ]
    assert scores == [best["chosen_on"], best["fresh"]]
    assert not [item for item in fresh.items if item in chosen_on.items]
    assert check_job(read_job(folder / "job"), sandbox=sandbox).valid
    assert f"{best['fresh']:.3f}" in (folder / "README.md").read_text()
    assert not list(home.glob(f"store/runs/{run.name}/steps/*/*/weights/*/*"))

    trained = len(logged(home, "training_started"))
    assert json.loads(output(home, *command, f"--out={folder}")) == found
    assert trainsmith(home, *command, f"--out={tmp_path}").returncode == 2
    assert len(logged(home, "training_started")) == trained
