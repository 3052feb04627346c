import pytest

from tests.support.example_jobs import example_job
from trainsmith.config import JobLimits
from trainsmith.episode.grade import grade_episode
from trainsmith.episode.validate import expected_size, validate_job
from trainsmith.jobs.config import JobConfig, parse_job_config
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import build_batch, diagnose, rewarded_groups
from trainsmith.runs.records import AppliedTurn, Marker, OpeningPrompt
from trainsmith.types import Problem, Score, Training, Verdict

JOB, OTHER = (example_job("calc_chain", change) for change in ({}, {"5e-4": "4e-4"}))


@pytest.fixture
def run(home):
    return create_or_resume(home.store, {"seed": 1, "steps": 4, "held_out.every": 2}, "a")


def submit(run, name, files=JOB):
    episode = run.episode(name)
    episode.prompt.write(OpeningPrompt(messages=[], baselines={"nano-large": 0.4}))
    episode.turn(0).applied.write(AppliedTurn(text="", replies=[], files=files, submitted=True))
    episode.turn(0).verdict.write(Verdict(base_model="nano-large"))
    return episode


def needs_training(run, episode):
    return validate_job(run, episode, 0, None).needs_training


@pytest.mark.parametrize(
    ("first", "second", "files", "same"),
    [
        ("s000-g00-e00", "s000-g00-e07", JOB, True),
        ("s000-g00-e00", "s000-g00-e01", OTHER, False),
        ("s000-g00-e00", "s000-g01-e00", JOB, False),
        ("s000-g00-e00", "s001-g00-e00", JOB, False),
        ("h000-g03-e00", "h004-g03-e00", JOB, True),
        ("h000-g03-e00", "h002-g07-e00", JOB, False),
    ],
)
def test_only_the_same_files_seed_and_items_share_a_result(run, first, second, files, same):
    first, second = submit(run, first), submit(run, second, files)
    assert first.round(0).job_id(run.uid) != second.round(0).job_id(run.uid)
    first.round(0).training.write(Training(sampled_tokens=9))
    assert needs_training(run, second), "it is trained, and not yet scored"
    first.score.write(Score(score=0.7, items=200))
    assert needs_training(run, second) != same
    if same:
        assert grade_episode(run, second).reward == grade_episode(run, first).reward


def test_a_duplicates_own_fault_is_shared_too(run):
    first, second = submit(run, "s000-g00-e00"), submit(run, "s000-g00-e01")
    first.round(0).training.write(Training(fault=Problem(cause="exit", message="it left")))
    assert not needs_training(run, second)
    assert grade_episode(run, second).outcome == "job_failed"


@pytest.mark.parametrize(("last", "tied"), [(JOB, 1), (OTHER, 0)])
def test_duplicates_that_were_both_trained_still_tie(home, last, tied):
    run = create_or_resume(home.store, {"tasks.per_step": 1, "tasks.group_size": 3}, "b")
    for number, files in enumerate((JOB, JOB, last)):
        episode = submit(run, f"s000-g00-e0{number}", files)
        episode.round(0).training.write(Training(sampled_tokens=100 * number))
        episode.score.write(Score(score=0.7, items=200))
        grade_episode(run, episode)
    assert len({result.reward for result in run.results(0)}) == 3
    batch = build_batch(run, 0)
    found, _ = diagnose(run, 0, rewarded_groups(run, 0), batch)
    assert (found.tied_groups, len(batch) == 0) == (tied, tied)


def test_sharing_can_be_switched_off(run, home):
    first, second = submit(run, "s000-g00-e00"), submit(run, "s000-g00-e01")
    first.round(0).training.write(Training(fault=Problem(cause="exit", message="it left")))
    assert needs_training(create_or_resume(home.store, {"tasks.share_twins": False}, "a"), second)


def test_a_job_that_has_begun_keeps_its_id_and_takes_a_lease_to_delete_its_weights(run):
    first, begun = submit(run, "s000-g00-e00"), submit(run, "s000-g00-e01")
    first.round(0).training.write(Training(fault=Problem(cause="exit", message="it left")))
    begun.round(0).training_began.write(Marker(job="0" * 32))
    assert (begun.round(0).job_id(run.uid), needs_training(run, begun)) == ("0" * 32, True)


@pytest.mark.parametrize(
    "rising",
    [
        [{"base_model": name} for name in ("nano-small", "nano-large", "x/SmolLM2-135M-Instruct")],
        [{"base_model": f"Qwen/Qwen3-{size}"} for size in ("0.6B", "1.7B", "30B-A3B")],
        [{"max_steps": 1}, {"max_steps": 2}, {"max_steps": 2, "batch_size": 64}],
    ],
)
def test_more_work_is_expected_to_take_longer(rising):
    job, _ = parse_job_config(JOB["config.toml"], limits := JobLimits())
    sizes = [
        expected_size(JobConfig(None, job.rl.model_copy(update=each)), limits) for each in rising
    ]
    assert sizes == sorted(set(sizes))
