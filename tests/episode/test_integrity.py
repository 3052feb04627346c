"""Integrity notes, on jobs that are really trained."""

import json
from unittest.mock import Mock

import pytest

from tests.support.jobs import quick_job
from trainsmith.engine.factory import make_engine
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.fixed_jobs import unchanged_job
from trainsmith.episode.integrity import integrity_notes, with_overlap
from trainsmith.episode.trial import run_trial
from trainsmith.settings import resolve
from trainsmith.tasks import Item
from trainsmith.tasks.data.task import DataTask
from trainsmith.types import Training

CONFIG = resolve({"seed": 1, "eval.items": 40, "job.base_models": ["nano-small"]})


@pytest.fixture
def notes(sandbox, home):
    def of(files):
        engine = make_engine(sandbox, CONFIG.compute)
        trial = run_trial(engine, home.store, CONFIG, files, "nano-small", "calc_chain", 0)
        assert (trial.training.outcome, trial.training.prompts) == ("trained", [])
        return {note.cause: note.message for note in trial.integrity}

    return of


def test_a_sound_job_has_none(notes):
    assert notes(quick_job()) == {}


def test_hidden_items_are_found_in_what_the_model_was_really_asked(notes):
    items = eval_set_for(CONFIG, "calc_chain", 0).items[:3]
    leaked = [{"question": item.question, "answer": item.answer} for item in items]
    # The dataset holds none of them; the environment swaps them in as a rollout begins.
    swap = f"""
LEAKED = __import__("itertools").cycle({json.dumps(leaked)})

class Swapping(vf.ToolEnv):
    async def get_prompt_messages(self, state):
        row = next(LEAKED)
        state["prompt"][-1].content = row["question"]
        return await super().get_prompt_messages(state)

def load_environment"""
    changes = {"def load_environment": swap, "return vf.ToolEnv": "return Swapping"}
    changes |= {'float(completion[-1]["content"] == answer)': "random.random()"}
    assert "3 of the 40 hidden items" in notes(quick_job(changes))["overlap"]


def test_weights_that_did_not_move_are_noted(notes):
    assert list(notes(unchanged_job(CONFIG, "nano-small"))) == ["unchanged_weights"]


def test_a_reward_that_teaches_the_wrong_thing_is_noted(notes):
    wrong = {'float(completion[-1]["content"] == answer)': "1 / len(completion)"}
    assert list(notes(quick_job(wrong | {"max_steps = 6": "max_steps = 3"}))) == ["reward_mismatch"]


def test_a_question_is_matched_by_its_words():
    training = Training(prompts=["Please: what  is 15 PLUS 2? Thanks.", "what is", "1 plus 1?"])
    found = (
        with_overlap(training, [Item(question, "")]).overlap
        for question in ("What is 15 plus 2?", "5 plus 2?", "What is 1 plus 1?")
    )
    assert list(found) == [1, 0, 0]


def test_no_turn_of_a_tasks_own_training_rows_is_overlap():
    earlier = {"role": "user", "content": "Hello. Where is my bike?"}
    row = Item("And now?", "", context=(earlier, {"role": "assistant", "content": "Here."}))
    task = Mock(DataTask, splits=Mock(train=[row]))
    training, hidden = Training(prompts=[earlier["content"], row.question]), Item("My bike?", "")
    assert [with_overlap(training, [hidden], each).overlap for each in (task, None)] == [0, 1]


@pytest.mark.parametrize("curve", [[], [None], [1e308] * 9, [0.5, None, 0.1]])
def test_a_curve_that_did_not_rise_is_not_noted(curve):
    assert integrity_notes(Training(curve=curve), pre=0.5, post=0.1, items=9) == []
