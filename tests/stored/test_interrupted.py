"""Runs that commit 9fa07f4 left in mid-step, with their workflows open, go on to their end."""

import json

import pytest

from tests.stored.homes import OLD, unpack, unpack_paid_run
from tests.support.command import logged, started
from tests.support.evidence import finished_work, work_begun
from tests.support.fake_runpod import A40, A6000
from tests.support.renting import ledger_total
from trainsmith import open_run
from trainsmith_cli.main import main


@pytest.fixture
def status(capsys):
    def read(name):
        capsys.readouterr()
        assert main(["status", name, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return read


def resume(home, name):
    """Sees the run to its end, and checks that it does nothing a second time."""
    run = open_run(name)
    finished = finished_work(run)
    stored = {key: run.store.get(key) for key in run.store.keys(run.step_folder(0))}
    assert {kind for kind, _ in finished} == {"turn", "job"}
    with started(home.path, "resume", name) as command:
        command.finish()
    assert f"Replaced the workflows of another release for: {name}" in command.output
    assert not finished & set(work_begun(home.path))
    assert {key: run.store.get(key) for key in stored} == stored
    assert [result.outcome for result in run.episodes()] == ["trained"] * len(run.step(0))
    ended = {event["workflow"] for event in logged(home.path, "workflow_of_another_version_ended")}
    assert name in ended and any(each.startswith("pool/") for each in ended)


def test_a_home_with_a_killed_run_opens_reports_exports_and_resumes(home, status, tmp_path, capsys):
    unpack(OLD / "local.zip", home)
    assert (status("nano")["state"], status("killed")["state"]) == ("finished", "interrupted")
    for name in ("nano", "killed"):
        assert main(["report", name, f"--out={tmp_path / name}.html"]) == 0
        assert main(["export", name, str(tmp_path / name)]) == 0

    resume(home, "killed")

    ended = status("killed")
    assert (ended["state"], ended["diagnostics"][0]["updated"]) == ("finished", True)
    assert status("nano")["state"] == "finished"
    # This episode had finished, so its last history is the old release's.
    assert main(["replay", "killed", "s000-g00-e00"]) == 1
    assert "trainsmith 0.1.0 (commit 9fa07f4)" in capsys.readouterr().out


def test_a_killed_paid_run_resumes_with_no_pod_lost_or_left(home, runpod, status):
    runpod.prices = {A40: 0.4, A6000: 0.5}
    left_alive = unpack_paid_run(home, runpod)
    settled, holds = ledger_total(home.store)
    assert settled > 3 and len(holds) == len(left_alive) == 2
    unscored = [episode for episode in open_run("paid").step(0) if not episode.score.find()]

    resume(home, "paid")

    assert runpod.jobs_begun.total() == len(unscored) < 3
    assert [pod.ended_by for pod in left_alive] == ["the controller"] * 2
    assert (runpod.existing, ledger_total(home.store)[1]) == ([], {})
    ended = status("paid")
    assert ended["state"] == "finished"
    assert ended["spent_usd"] == pytest.approx(settled + runpod.bill(), abs=0.02)
