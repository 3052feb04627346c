"""Commands that use one name at once."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from trainsmith import UsageError
from trainsmith.loop import setup as run_setup
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.presence import Presence
from trainsmith.runs.records import RunStatus
from trainsmith.store import Slot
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


def test_a_second_server_is_refused_until_the_first_has_gone(home, capsys):
    run = create_or_resume(home.store, {}, "a")
    there = Presence(home="another", host="big-box", server="b", route="b", run=run.uid)
    record = Slot(home.store, "present/killed.json", Presence)
    record.write(there.model_copy(update={"seen": time.time()}))
    assert main(["run", "--name=a"]) == 2
    assert "through another Temporal server" in capsys.readouterr().err
    with pytest.raises(UsageError), claims.claim(home, "a", claims.Scope(run)):
        pass
    with claims.claim(home, "b", claims.Scope(run)):
        assert len(home.store.keys("present")) == 2, "commands on one server share a run"

    record.write(there.model_copy(update={"seen": time.time() - 61}))
    with claims.claim(home, "a", claims.Scope(run)):
        pass
    assert home.store.keys("present") == []
