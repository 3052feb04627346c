"""`task`, `check` and `train`: the commands for writing a job by hand."""

import json

import pytest

from tests.support.command import logged, started, trainsmith
from tests.support.example_jobs import EXAMPLES
from tests.support.jobs import DEEP_HOPS, REWARD_BODY, REWARD_LINE, job
from tests.support.resumed_jobs import LORA, sft_job
from trainsmith.episode.trial_checkpoint import trial_checkpoint
from trainsmith.sandbox.folders import write_job

SOUND = str(EXAMPLES / "calc_chain")


@pytest.fixture
def folder(tmp_path):
    def written(changes=None, config=None):
        write_job(job(changes, config), tmp_path / "my job")
        return str(tmp_path / "my job")

    return written


def test_task_prints_the_spec(tmp_path):
    spec = trainsmith(tmp_path, "task", "--family=multi_hop", "--variant=1").stdout
    assert "find(person: str, relation: str)" in spec


def test_check_passes_a_valid_job_and_notes_a_mismatch_with_the_task(tmp_path):
    done = trainsmith(tmp_path, "check", SOUND, "--family=multi_hop")
    assert done.returncode == 0
    assert "the eval also uses lookup.\nThe job is valid." in done.stdout


def test_check_gives_the_file_the_line_and_the_cause_as_plain_text(tmp_path, folder):
    done = trainsmith(tmp_path, "check", folder({REWARD_BODY: r"raise OSError('\x1b[2J')"}))
    assert done.returncode == 1
    assert f"environment.py:{REWARD_LINE}: reward_error: " in done.stdout
    assert r"\x1b[2J" in done.stdout


def test_train_lifts_the_hidden_score(tmp_path):
    done = trainsmith(tmp_path, "train", SOUND, "--family=calc_chain", "--seed=0", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], len(report["curve"])) == (0, "trained", 6)
    assert report["post"] >= report["pre"] + 0.2


def test_a_killed_train_goes_on_with_its_seed_to_the_same_weights(tmp_path):
    write_job(sft_job(40, LORA), tmp_path / "job")
    command = "train", str(tmp_path / "job"), "--family=calc_chain", "--json", "--set=eval.items=10"
    with started(tmp_path, *command, "--set=checkpoints.job_seconds=0") as first:
        first.wait_until(lambda: logged(tmp_path, "checkpoint_saved"), pause=0.005)
        first.kill_all()
    assert "invalid" in trainsmith(tmp_path, *command, "--set=job.base_models=nano-large").stdout
    resumed = json.loads(trainsmith(tmp_path, *command, f"--out={tmp_path / 'a'}").stdout)
    assert len(logged(tmp_path, "training_resumed")) == 1 and not any(tmp_path.glob("jobs/*"))
    trainsmith(tmp_path, *command, f"--seed={resumed['seed']}", f"--out={tmp_path / 'b'}")
    ours, undisturbed = ((tmp_path / name / "model.safetensors").read_bytes() for name in "ab")
    assert ours == undisturbed and len(logged(tmp_path, "training_resumed")) == 1


def test_two_trains_of_one_job_at_once_share_no_checkpoint_or_seed(home, tmp_path):
    with trial_checkpoint(home, tmp_path) as first:
        with trial_checkpoint(home, tmp_path) as second:
            assert second.folder is None and second.seed != first.seed
        assert first.folder.parent.exists()
    with trial_checkpoint(home, tmp_path) as later:
        assert later.seed != first.seed


def test_train_stops_at_an_invalid_job(tmp_path, folder):
    bad = folder(config={"group_size = 8": "group_size = 1"})
    done = trainsmith(tmp_path, "train", bad, "--family=calc_chain", "--json")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (1, "invalid")


@pytest.mark.slow
def test_train_names_the_fault_of_a_job_that_teaches_nothing(tmp_path, folder):
    done = trainsmith(tmp_path, "train", folder({REWARD_BODY: "return 1"}), "--family=calc_chain")
    assert done.returncode == 1
    assert "The job failed: environment.py: no_learning_signal" in done.stdout


@pytest.mark.slow
def test_a_family_from_a_file_goes_through_baseline_and_train(tmp_path):
    (family := tmp_path / "deep hops.py").write_text(DEEP_HOPS)
    task = (f"--family={family}", "--seed=0", "--set=eval.items=50", "--set=fixed_job.steps=4")
    done = trainsmith(tmp_path, "baseline", *task, "--variants=1", "--json")
    (measured,) = json.loads(done.stdout)["families"].values()
    assert trainsmith(tmp_path, "task", *task, f"--job={tmp_path / 'job'}").returncode == 0
    trained = json.loads(
        trainsmith(tmp_path, "train", str(tmp_path / "job"), *task, "--json").stdout
    )
    assert measured["scores"]["nano-small"] < measured["best"] == trained["pre"] < trained["post"]
