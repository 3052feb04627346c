import json

import pytest

from trainsmith import UsageError, open_run
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import Marker, RunStatus


def test_a_resume_keeps_the_seed_and_every_setting_left_out(home):
    first = create_or_resume(home.store, {"eval": {"items": 7}}, "a")
    again = create_or_resume(home.store, {}, "a")
    assert (again.config, again.uid) == (first.config, first.uid)
    assert create_or_resume(home.store, {}, "b").config.seed != first.config.seed


def test_a_resume_may_extend_but_not_change_the_experiment(home):
    create_or_resume(home.store, {"seed": 1}, "a")
    create_or_resume(home.store, {"steps": 9, "compute.pods": 1}, "a")
    with pytest.raises(UsageError, match=r"seed is 1, not 2; eval\.items is 200, not 5"):
        create_or_resume(home.store, {"steps": 12, "seed": 2, "eval.items": 5}, "a")
    assert (open_run("a").config.steps, open_run("a").config.compute.pods) == (9, 1)


def test_a_run_that_failed_can_be_corrected_only_while_it_holds_no_work(home):
    create_or_resume(home.store, {"agent.model": "typo", "seed": 5, "steps": 7}, "a").status.write(
        RunStatus(state="failed")
    )
    run = create_or_resume(home.store, {"agent.model": "nano-agent"}, "a")
    assert (run.config.agent.model, run.config.seed, run.config.steps) == ("nano-agent", 5, 7)
    run.step(0)[0].training_began.commit(Marker())
    run.status.write(RunStatus(state="failed"))
    with pytest.raises(UsageError, match="other settings"):
        create_or_resume(home.store, {"agent.model": "other"}, "a")


def test_a_failed_run_that_is_given_another_preset_takes_all_of_it(home):
    prices = dict.fromkeys(("prefill_price", "sample_price", "train_price"), 1)
    cloud = {"preset": "cloud", "budget.usd": 1, "tinker": prices}
    create_or_resume(home.store, cloud, "a").status.write(RunStatus(state="failed"))
    assert create_or_resume(home.store, {"preset": "nano"}, "a").config.agent.policy == "local"


@pytest.mark.parametrize("name", ["missing", "../a", ""])
def test_an_unknown_run_is_a_usage_error(home, name):
    with pytest.raises(UsageError, match="no run named"):
        open_run(name)


def test_a_run_stored_with_the_two_family_agent_keeps_that_agent(home):
    run = create_or_resume(home.store, {}, "a")
    stored = json.loads(home.store.get(key := f"{run.folder}/run.json"))
    del stored["entrants"], stored["checksum"]
    for section in ("study", "held_out", "fixed_job"):
        del stored["config"][section]
    home.store.put(key, json.dumps(stored).encode())
    assert run.config.agent.model == "nano-agent"
    assert create_or_resume(home.store, {"steps": 5}, "a").config.agent.model == "nano-agent-1"
    assert open_run("a").config.agent.model == "nano-agent-1"
