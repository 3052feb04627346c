"""What rounds share, and which items give their feedback. tests/workflows plays them."""

import json

import pytest

from tests.support.jobs import DEEP_HOPS
from tests.support.marked import marked_family, sft
from trainsmith import check_job
from trainsmith.billing.forecast import Assumptions, estimate
from trainsmith.episode.agent.prompt import task_spec
from trainsmith.episode.eval_sets import FRESH, dev_set_of, eval_set_for, eval_set_of
from trainsmith.episode.evaluate import close_rounds
from trainsmith.episode.grade import grade_episode
from trainsmith.episode.rounds import is_used_up, limits_left
from trainsmith.episode.trained_models import keep_weights, read_weights
from trainsmith.errors import UsageError, never_interrupt
from trainsmith.jobs.files import template_files
from trainsmith.jobs.sft_data import read_rows
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.planning import Assignment
from trainsmith.runs.records import (
    AppliedTurn,
    Breakdown,
    Checkpoint,
    DevResult,
    OpeningPrompt,
    TrainedModel,
)
from trainsmith.runs.reruns import episode_to_play
from trainsmith.settings import resolve
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import data_task, installed_families, make_task
from trainsmith.types import Score, Training, Verdict
from trainsmith_cli.teach.teach import open_teach

FEW_WORDINGS = "depth=(1, 1), relations=('boss',)"


def episode_of(kind, family, entrants=("untrained",)):
    settings = {"seed": 0, "agent.rounds": 2, "tasks.families": [family]}
    if kind != "train":
        settings |= {"study.kind": kind, "study.entrants": entrants, "agent.train": False}
        settings |= {"tasks.per_step": 1, "tasks.group_size": 1}
    return Assignment(resolve(settings | {"tasks.allow_held_out": True}), 0, 0, 0)


@pytest.mark.parametrize("kind", ["train", "eval", "teach"])
@pytest.mark.parametrize("family", installed_families())
def test_dev_items_share_no_question_with_those_that_are_scored(kind, family):
    own = episode_of(kind, family)
    scored = eval_set_of(own).items
    if kind == "teach":
        scored = scored + eval_set_for(own.config, family, own.variant, FRESH).items
    dev = dev_set_of(own).items
    assert len(dev) == 200
    assert {item.question for item in dev}.isdisjoint(item.question for item in scored)


def test_on_a_data_task_no_score_is_quoted_on_the_rows_of_the_feedback(tmp_path):
    splits = data_task(family := marked_family(tmp_path)).splits
    for kind, scored in (("train", splits.hidden), ("eval", splits.test), ("teach", splits.dev)):
        own = episode_of(kind, family, ("pilot@1",))
        assert (dev_set_of(own).items, eval_set_of(own).items) == (splits.dev, scored)
    assert eval_set_for(own.config, family, 0, FRESH).items == splits.test


def test_teach_gives_rounds_where_rows_are_left_to_quote_a_score_on(home, tmp_path):
    with_test = marked_family(tmp_path)
    (tmp_path / "bare.toml").write_text('description = "Name it."\nquestions = "marked.csv"')
    bare = pin(str(tmp_path / "bare.toml"))
    pilot = create_or_resume(home.store, {}, "pilot")
    pilot.first_checkpoint.commit(Checkpoint(sampler="unused", state="unused"))

    def rounds(agent, family, **settings):
        run = open_teach(home, {"preset": "nano", **settings}, agent, family)
        return run.step(0)[0].assignment.rounds

    assert [rounds("pilot", with_test), rounds("untrained", bare)] == [3, 3]
    assert [rounds("sft", with_test), rounds("pilot", "ledger", **{"agent.rounds": 1})] == [1, 1]
    with pytest.raises(UsageError, match="none are left to score it on"):
        rounds("pilot", bare, **{"agent.rounds": 2})
    assert rounds("pilot", bare) == 1
    smol = open_teach(home, {}, "untrained", with_test).config
    assert (smol.preset, smol.job.max_trained_tokens) == ("smol", 3 * 400_000)


def test_an_agent_is_told_of_its_rounds_unless_it_knows_only_one_wording():
    def spec(**settings):
        return task_spec(make_task("ledger", 0, "small"), 0, resolve({"agent": settings}), dev)

    dev = dev_set_of(episode_of("train", "ledger")).items
    assert spec(rounds=2) == spec() == spec(model="some/model")
    told = spec(rounds=2, model="some/model")
    assert dev[0].question in told
    assert "2 rounds" in told and "60000 sampled tokens for RL, 60000 trained tokens" in told


def test_a_round_has_what_the_others_left():
    config = resolve({"job.max_seconds": 100})
    left = limits_left(config.job, Training(sampled_tokens=50_000, trained_tokens=1, seconds=30))
    assert (left.max_sampled_tokens, left.trained_tokens, left.max_seconds) == (10_000, 59_999, 70)
    ends = [
        is_used_up(limits_left(config.job, Training(**used)))
        for used in (
            {"sampled_tokens": 70_000},
            {"sampled_tokens": 70_000, "trained_tokens": 60_000},
            {"seconds": 101},
        )
    ]
    assert ends == [False, True, True]


def test_the_forecast_counts_each_rounds_start_and_eval_and_one_limit_on_time():
    def forecast(rounds):
        settings = {"preset": "cloud", "steps": 1, "agent.rounds": rounds, "compute.pods": 40}
        assumed = Assumptions(turns=8, job_minutes=99, job_spread=0, valid_share=1, boot_minutes=0)
        return estimate(resolve(settings), assumed, 1.0)

    one, two = forecast(1), forecast(2)
    # A start, a dev eval and the agent's turn more, the last eval, and ten more baselines.
    assert (two.pod_hours - one.pod_hours) * 60 == pytest.approx(40 * (3 + 2 + 3 + 2) + 10 * 2)
    assert two.tokens.sampled == 2 * one.tokens.sampled


def test_the_instructions_row_with_a_call_is_sound():
    line = template_files()["INSTRUCTIONS.md"].partition("```json\n")[2].partition("\n")[0]
    (row,) = read_rows({"rows": line}, ["rows"], 1)
    assert row.messages[1].tool_calls[0].name == json.loads(line)["tools"][0]["name"]


def test_a_family_with_few_wordings_has_dev_items_too(tmp_path):
    (file := tmp_path / "few.py").write_text(DEEP_HOPS.replace("depth=(4, 4)", FEW_WORDINGS))
    own = episode_of("train", pin(str(file)))
    dev, hidden = dev_set_of(own).items, eval_set_of(own).items
    assert {item.question for item in dev} <= {item.question for item in hidden}
    assert len(dev) == 200 and not [item for item in dev if item in hidden]


def test_a_rerun_leaves_the_model_that_teach_kept(home):
    run = open_teach(home, {}, "untrained", "ledger")
    first, score = run.step(0)[0], Score(score=1, items=1)
    first.prompt.write(OpeningPrompt(messages=[], baselines={"nano-small": 0}))
    first.turn(0).applied.write(AppliedTurn(text="", replies=[], files={}, submitted=True))
    first.turn(0).verdict.write(Verdict(base_model="nano-small"))
    first.round(0).training.write(Training())
    weights = dict(keep_weights(run.store, first, [b"weights"], never_interrupt))
    first.round(0).dev.write(DevResult(**weights, score=score, breakdown=Breakdown()))
    kept = TrainedModel(**weights, fresh=score, untrained={"nano-small": 0})
    first.trained_model.write(kept)
    first.score.write(score)
    grade_episode(run, first)
    rerun = episode_to_play(run, first.assignment.id, "a reset", rerun=True)
    assert not close_rounds(run, rerun) and grade_episode(run, rerun).revision == 1
    assert list(read_weights(run.store, kept)) == [b"weights"]


def test_the_untouched_skeleton_gets_no_note_in_a_supervised_job():
    rows = template_files()["INSTRUCTIONS.md"].partition("```json\n")[2].partition("\n")[0]
    job = template_files() | {"config.toml": sft() + 'data.name = "rows"', "rows": rows}
    assert check_job(job).lines() == []
    assert check_job(job | {"environment.py": ""}).notes[0].cause == "unused_environment"
