"""From a file of examples to a model, and an agent's run on it, with the real SmolLM2."""

import csv
import json
from pathlib import Path

import pytest
from transformers import pipeline

from tests.support.command import logged, trainsmith
from trainsmith import open_run

EXAMPLE = Path(__file__).parents[2] / "docs/examples/bikes"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "Name the topic."
LABELS = {"billing", "parking"}
SHORT = ("--set=eval.items=6", "--set=eval.max_turn_tokens=6", "--set=compute.threads=1")


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Two of the example's labels, which a few steps can tell apart."""
    folder = tmp_path_factory.mktemp("bikes")
    for name in ("train.csv", "test.csv"):
        with (EXAMPLE / name).open() as source, (folder / name).open("w") as target:
            rows = (row for row in csv.reader(source) if row[1] in {"label", *LABELS})
            csv.writer(target).writerows(rows)
    files = f"--questions={folder / 'train.csv'}", f"--test={folder / 'test.csv'}"
    words = "--description=Name the topic.", f"--system={SYSTEM}"
    done = trainsmith(folder / "home", "family", "new", str(folder / "bikes"), *files, *words)
    assert "Rows: 36 train, 12 dev, 12 hidden, 20 test" in done.stdout, done.stderr
    return folder / "bikes.toml"


def test_teach_sft_hands_back_a_model_that_answers_as_it_was_scored(family, tmp_path):
    home, folder = tmp_path / "home", tmp_path / "model"
    command = "teach", "sft", f"--family={family}", f"--out={folder}", "--seed=0", *SHORT
    command += ("--set=job.max_trained_tokens=3000",)
    done = trainsmith(home, *command, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    best = found["best"]
    assert (best["base_model"], best["fresh_source"]) == (MODEL, "test rows")
    assert best["fresh"] >= 0.75 > best["constant"] > best["fresh_untrained"][MODEL]
    assert {label["label"]: label["rows"] for label in best["labels"]} == dict.fromkeys(LABELS, 10)

    with family.with_name("test.csv").open() as file:
        rows = {row["message"]: row["label"] for row in csv.DictReader(file)}
    asked = pipeline("text-generation", str(folder))(
        [[{"role": "user", "content": message}] for message in rows]
    )
    replies = dict(zip(rows, (a[0]["generated_text"][-1]["content"] for a in asked), strict=True))
    wrong = {message: reply for message, reply in replies.items() if reply != rows[message]}
    assert wrong == {each["question"]: each["reply"] for each in found["wrong"]}
    shared = "".join(path.read_text() for path in folder.glob("[Rs]*.[mj]*"))
    assert f"{best['fresh']:.3f}" in shared and not any(message in shared for message in rows)

    again = trainsmith(home, *command)
    assert "95% interval" in again.stdout and "By label" in again.stdout
    assert len(logged(home, "training_started")) == 1
    assert len(list(home.glob("store/baselines/*"))) == 1 and best["chosen_on"] == best["fresh"]
    assert max(path.stat().st_size for path in home.rglob("*")) < 30e6, "no weights are left"


@pytest.mark.slow
def test_teach_exits_1_if_the_model_is_no_better(family, tmp_path):
    tiny = "--preset=nano", "--set=job.max_trained_tokens=400"
    done = trainsmith(
        tmp_path, "teach", "unchanged", f"--family={family}", f"--out={tmp_path / 'm'}", *tiny
    )
    assert done.returncode == 1 and "NO BETTER" in done.stdout, done.stderr


@pytest.mark.slow
def test_the_smol_agent_edits_the_starting_job_and_is_updated(family, tmp_path):
    size = "--steps=1", "--set=tasks.per_step=1", "--set=job.max_trained_tokens=3000"
    task = f"--set=tasks.families={family}", f"--set=job.base_models={MODEL}"
    done = trainsmith(tmp_path, "run", "--preset=smol", "--seed=0", *size, *task, *SHORT)
    assert done.returncode == 0, done.stderr
    run = open_run("smol", tmp_path)
    assert sum(episode.outcome == "trained" for episode in run.episodes()) >= 3
    assert run.checkpoint(1) != run.checkpoint(0)
    assert "the fixed sft job earns" in done.stdout
    assert "the bar to clear" in trainsmith(tmp_path, "status", "smol").stdout
