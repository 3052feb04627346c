"""A weakened sandbox lasts as long as the setting that asked for it, and is always shown."""

import json

from activities.access import Access
from tests.support.steps import Stepper
from trainsmith.loop.authority import open_from_input
from trainsmith.loop.setup import create_or_resume
from trainsmith_cli.launch import studies
from trainsmith_cli.main import main
from workers.claims import Scope, claim

WITHOUT = {"sandbox.without": ["uid"]}


def in_force(home, run):
    access = Access(home, home.store, "server", standing=True)
    return access.admit(run.ref, rerun=True, user="a").config.sandbox.without


def test_it_ends_with_the_command_that_asked(home):
    run = create_or_resume(home.store, WITHOUT, "a")
    other = create_or_resume(home.store, {}, "b")
    with claim(home, "server", Scope(run, without=run.config.sandbox.without)):
        assert (in_force(home, run), in_force(home, other)) == (("uid",), ())
    assert in_force(home, run) == ()


def test_it_ends_when_the_operator_revokes_it(home):
    confined = create_or_resume(home.store, {}, "b")
    assert main(["allow", "--set=sandbox.without=uid"]) == 0
    run = open_from_input(home.store, {}, "a")
    assert (in_force(home, run), in_force(home, confined)) == (("uid",), ())
    assert open_from_input(home.store, {}, "b").weakened == []
    assert main(["allow", "--revoke"]) == 0
    assert in_force(home, run) == ()


def test_neither_a_resume_nor_a_study_inherits_it(home):
    Stepper(home, settings=WITHOUT)
    study = studies.Study(home, None, {}, ["a"], ["eval"])
    assert not study.settings.get("sandbox.without")
    assert create_or_resume(home.store, {}, "a").config.sandbox.without == ()


def test_it_is_said_wherever_the_run_is_shown_even_after_it_has_ended(nano, home, tmp_path, capsys):
    create_or_resume(home.store, WITHOUT, "nano")
    create_or_resume(home.store, {}, "nano")
    for words in [
        ["status"],
        ["status", "nano"],
        ["episodes", "nano", "--csv"],
        ["show", "nano", "s000-g00-e00"],
        ["checkpoints", "nano"],
        ["rescore", "nano", "--set=reward.speed_weight=0"],
        ["export", "nano", str(tmp_path / "agent")],
    ]:
        assert main(words) == 0
        assert "WEAKENED SANDBOX" in "".join(capsys.readouterr()), words
    assert main(["status", "nano", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["sandbox_without"] == ["uid"]
    assert main(["report", "nano", f"--out={tmp_path / 'report.html'}"]) == 0
    for file in ("report.html", "agent/README.md"):
        assert "WEAKENED SANDBOX: jobs of nano ran without uid" in (tmp_path / file).read_text()
