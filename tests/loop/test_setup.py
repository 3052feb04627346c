import json

import pytest

from trainsmith import UsageError, export_adapter, open_run
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import Marker, RunStatus
from trainsmith_cli.main import main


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
    run.step(0)[0].round(0).training_began.commit(Marker())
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


def test_a_run_of_the_two_family_agent_is_read_but_never_given_another(nano, home, tmp_path):
    def refuses(words):
        for use in (
            lambda: create_or_resume(home.store, {"steps": 5}, "nano"),
            lambda: export_adapter(open_run("nano"), tmp_path / "adapter"),
            lambda: create_or_resume(home.store, {"start.run": "nano"} | agent, "next"),
        ):
            with pytest.raises(UsageError, match=words):
                use()
        assert main(["status", "nano"]) == main(["episodes", "nano"]) == 0
        assert main(["report", "nano", f"--out={tmp_path / 'nano.html'}"]) == 0

    stored = json.loads(home.store.get(key := f"{nano.folder}/run.json"))
    del stored["checksum"], stored["config"]["study"], stored["config"]["agent"]["chat_format"]
    home.store.put(key, json.dumps(stored).encode())
    agent = {"agent.lora_rank": 2}
    refuses('set {"model": "nano-agent-1", "chat_format": "template"} under config.agent')

    stored["config"]["agent"] |= {"model": "nano-agent-1", "chat_format": "template"}
    home.store.put(key, json.dumps(stored).encode())
    agent |= {"agent.model": "nano-agent-1", "agent.chat_format": "template"}
    refuses("no longer ships .* git archive 9fa07f4:trainsmith/models nano-agent-1")
