import pytest
import safetensors.torch

from tests.support.jobs import replaced
from trainsmith import check_job
from trainsmith.engine import TrainRequest
from trainsmith.engine.builtin import BuiltinEngine
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.fixed_jobs import sound_job, unchanged_job
from trainsmith.episode.trial import run_trial
from trainsmith.errors import never_interrupt
from trainsmith.models.loading import load_model
from trainsmith.settings import resolve
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import installed_families
from trainsmith.tasks.scaffold import new_python_family

MODEL = "nano-large"
CONFIG = resolve({"seed": 0, "job.base_models": [MODEL], "eval.items": 100, "fixed_job.steps": 5})


@pytest.mark.parametrize("family", installed_families())
def test_the_sound_job_draws_out_a_skill_that_the_untrained_model_half_has(sandbox, home, family):
    job = sound_job(CONFIG, eval_set_for(CONFIG, family, 1), MODEL, seed=0)
    trial = run_trial(BuiltinEngine(sandbox), home.store, CONFIG, job, MODEL, family, 1)
    assert 0.15 < trial.baselines[MODEL] < 0.75
    assert trial.post >= trial.baselines[MODEL] + 0.2


@pytest.mark.parametrize("family", installed_families())
def test_the_sound_job_is_valid_at_the_full_level(sandbox, family):
    config = resolve({"preset": "cloud", "seed": 0})
    eval_set = eval_set_for(config, family, 2)
    job = sound_job(config, eval_set, config.job.base_models[0], seed=0)
    assert check_job(job, config, eval_set.task, sandbox=sandbox).lines() == []
    assert max(len(text.encode()) for text in job.values()) <= config.agent.max_file_bytes


def test_a_familys_words_stay_text_in_its_job(sandbox, tmp_path):
    file = new_python_family(str(tmp_path / "odd"))
    words = {
        "Return how many are in stock.": "'''\\n\\\"{0} raise SystemExit #",
        '"stock",': '"a-b",',
    }
    file.write_text(replaced(file.read_text(), words))
    eval_set = eval_set_for(CONFIG, pin(str(file)), 0)
    assert eval_set.task.tools[0].name == "a-b"
    job = sound_job(CONFIG, eval_set, MODEL, seed=0)
    assert check_job(job, CONFIG, eval_set.task, sandbox=sandbox).lines() == []


def test_the_job_that_changes_nothing_is_really_trained_and_moves_no_weight(sandbox, tmp_path):
    request, weights = (
        TrainRequest.of(CONFIG, unchanged_job(CONFIG, MODEL), 0),
        tmp_path / "weights",
    )
    training = BuiltinEngine(sandbox).train(request, weights, lambda _: None, never_interrupt)
    assert (training.fault, training.updates) == (None, 1)
    before = load_model(MODEL).state_dict()
    assert all(before[k].equal(v) for k, v in safetensors.torch.load_file(weights).items())
