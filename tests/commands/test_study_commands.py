"""How `eval` and `teach` name, settle and resume a study. tests/system plays them through."""

import pytest

from tests.support.steps import Stepper
from trainsmith import open_run
from trainsmith.runs import run_names
from trainsmith_cli import studies
from trainsmith_cli.main import INTERRUPTED, main


@pytest.fixture(autouse=True)
def _stopped_at_once(monkeypatch):
    monkeypatch.setattr(studies, "see_through", lambda *_: False)


def test_the_same_command_resumes_with_the_checkpoint_that_it_began_with(home):
    (pilot := Stepper(home, "pilot")).step([0, 1])
    assert main(["eval", "pilot"]) == INTERRUPTED
    pilot.step([0, 1])
    for more in ([], ["--against=untrained"], ["--set=tasks.families=ledger"]):
        assert main(["eval", "pilot", *more]) == INTERRUPTED
    found = {name: open_run(name).config for name in run_names(home.store) if name != "pilot"}
    assert {n: (c.study.entrants[0], c.tasks.families) for n, c in found.items()} == {
        "eval-pilot-30": ("pilot@1", ("triage",)),
        "eval-pilot-vs-untrained-30": ("pilot@2", ("triage",)),
        "eval-pilot-ledger-30": ("pilot@2", ("ledger",)),
    }
    assert found["eval-pilot-30"].seed != pilot.run.config.seed
    assert found["eval-pilot-30"].agent.max_turn_tokens == pilot.run.config.agent.max_turn_tokens
    assert main(["eval", "pilot@2", "--name=eval-pilot-30"]) == 2


def test_a_study_takes_neither_the_cap_nor_the_name_of_a_run(home, tmp_path, capsys):
    Stepper(home, "pilot", {"budget.usd": 5})
    (config := tmp_path / "big.toml").write_text('name = "big"')
    command = ["teach", "pilot", "--family=ledger", f"--config={config}", f"--out={tmp_path}/out"]
    assert main(command) == 2
    assert "has a cap, so give this one too" in capsys.readouterr().err
    assert main([*command, "--cap=2"]) == main(command) == INTERRUPTED
    assert run_names(home.store) == ["pilot", "teach-pilot-ledger-v0-8"]
    assert open_run("teach-pilot-ledger-v0-8").config.budget.usd == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval nobody", "no run named 'nobody'"),
        ("eval pilot@7", "no checkpoint 7 yet"),
        ("eval pilot --against=", "compares 2 to"),
        ("eval pilot --set=agent.lora_rank=4", "agent.lora_rank is 8 there and 4 here"),
        ("teach pilot --family=quiz.csv", "needs a description"),
        ("teach sft --family=ledger --set=compute.engine=prime-rl", "needs compute.engine = bui"),
        ("teach untrained --family=ledger --preset=smol", "can only edit the sft job"),
        ("teach pilot --family=~nobody-at-all/a.py", "there is no such file"),
    ],
)
def test_a_study_that_cannot_work_is_refused(home, capsys, arguments, message):
    Stepper(home, "pilot")
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
