"""Commands that use one name at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from trainsmith import UsageError, run_setup
from trainsmith.records import RunStatus
from trainsmith.run_setup import create_or_resume
from trainsmith_cli.main import main
from workers import claims


def test_racing_commands_get_one_run(home):
    with ThreadPoolExecutor(6) as threads:
        runs = list(threads.map(lambda _: create_or_resume(home.store, {}, "a"), range(6)))
    assert len({(run.uid, run.config.seed) for run in runs}) == 1


def test_a_slow_command_does_not_replace_a_failed_run_a_second_time(home, monkeypatch):
    create_or_resume(home.store, {}, "a").status.write(RunStatus(state="failed"))
    make, quick = run_setup._new_record, []

    def overtaken(*given):
        monkeypatch.undo()
        quick.append(create_or_resume(given[0], {}, "a"))
        return make(*given)

    store = home.store
    monkeypatch.setattr(run_setup, "_new_record", overtaken)
    assert create_or_resume(store, {}, "a").uid == quick[0].uid


def test_a_second_server_is_refused_until_the_first_has_gone(home, monkeypatch, capsys):
    run = create_or_resume(home.store, {}, "a")
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:9")
    for _ in range(2):
        claims.claim(run, home)
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    assert main(["run", "--name=a"]) == 2
    assert "through another Temporal server" in capsys.readouterr().err
    claims.give_up(run, home)
    with pytest.raises(UsageError):
        claims.claim(run, home)

    run.claim.write((dead := run.claim.read()).model_copy(update={"seen": dead.seen - 61}))
    claims.claim(run, home)
    claims.give_up(run, home)
    assert run.claim.find() is None
