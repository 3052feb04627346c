"""`trainsmith delete` and the list of runs, where no workflow is open."""

import json
import re

import pytest

from tests.support.policies import ON_TINKER, fake_tinker
from tests.support.steps import SHORT, Stepper
from trainsmith import UsageError, open_run
from trainsmith.errors import Superseded, never_interrupt
from trainsmith.loop.checkpoints import all_checkpoints
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.warm_start import start_agent
from trainsmith.policy.factory import open_policy
from trainsmith.runs.records import Marker, RunStatus
from trainsmith.runs.run import open_ref
from trainsmith_cli.main import main
from workers.server import EmbeddedServer

STUDY = {"study.kind": "teach", "study.entrants": ["a@1"], "agent.train": False}
STUDY |= {"tasks.per_step": 1, "tasks.families": ["ledger"]}


@pytest.fixture
def delete(server, monkeypatch, capsys):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    def run(name):
        capsys.readouterr()
        assert main(["delete", name, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_a_run_goes_with_all_its_files_and_its_name_is_free(nano, home, delete):
    episode = nano.step(0)[0]
    episode.round(0).training_began.write(Marker(job="a" * 32))
    (home.folder("jobs") / ("a" * 32)).mkdir()
    (home.folder("jobs") / ("a" * 32) / "model.safetensors").write_bytes(b"12345")
    (stage := home.folder("jobs") / f"{'a' * 32}.checkpoint/sft").mkdir(parents=True)
    (stage / "state").write_bytes(b"67")
    (home.folder("reports") / "nano.html").write_text("")
    size = sum(f.stat().st_size for f in home.path.glob("store/runs/**/*") if f.is_file())
    assert delete("nano") == {
        "name": "nano",
        "spent_usd": 0,
        "freed_bytes": size + 5,
        "kept_for": [],
        "unread": [],
    }
    assert [*home.path.glob("store/runs/*"), *home.path.glob("[jr]*s/*")] == []
    assert (main(["delete", "nano"]), main(["delete", "../store"])) == (2, 2)
    assert create_or_resume(home.store, {}, "nano").episodes() == []


@pytest.mark.parametrize(("command", "kept"), [("pause", True), ("cancel", False)])
def test_a_cancel_with_no_workers_removes_the_jobs_checkpoints(home, delete, command, kept):
    run = create_or_resume(home.store, {}, "a")
    run.step(0)[0].round(0).training_began.write(Marker(job="a" * 32))
    own, others = (home.folder("jobs") / f"{letter * 32}.checkpoint" for letter in "ab")
    for folder in (own, others):
        folder.mkdir()
    run.status.write(RunStatus(state="running"))
    assert main([command, "a"]) == 0
    assert (own.exists(), others.exists()) == (kept, True)


def test_with_no_server_running_one_is_started_only_once(nano, home, monkeypatch):
    starts, start = [], EmbeddedServer.start
    monkeypatch.setattr(EmbeddedServer, "start", lambda self: starts.append(self) or start(self))
    assert main(["delete", "nano", "--yes"]) == 0
    assert (len(starts), home.store.children("runs")) == (1, [])


def test_what_other_runs_need_stays_until_they_go(home, delete):
    source = Stepper(home)
    for _ in range(2):
        source.step([0, 1])
    study = create_or_resume(home.store, STUDY, "study")
    heir = create_or_resume(home.store, SHORT | {"start.run": "a"}, "heir")
    assert delete("a")["kept_for"] == ["heir", "study"]
    assert len(home.store.children("runs/a/adapters")) == 2, "checkpoint 0 is gone"
    start_agent(heir, policy := open_policy(heir), never_interrupt)
    assert policy.logprobs(study.entrants["a@1"].checkpoint, []) == []
    assert main(["report", "heir", f"--out={home.path / 'heir.html'}"]) == 0
    for name in ("study", "heir"):
        delete(name)
    assert list(home.path.glob("store/runs/*")) == []


def test_retention_spares_a_checkpoint_that_a_study_plays(home):
    source = Stepper(home, settings={"checkpoints.keep_last": 1})
    source.step([0.5, 1])
    played = create_or_resume(home.store, STUDY, "study").entrants["a@1"].checkpoint
    for _ in range(3):
        source.step([0, 0.5])
    assert [each.kept for each in all_checkpoints(source.run)] == [True, True, False, False, True]
    assert source.policy.logprobs(played, []) == []


def test_its_checkpoints_on_tinker_go_too_or_it_stays(home, delete, tmp_path, monkeypatch, capsys):
    with fake_tinker(tmp_path / "fake") as tinker:
        Stepper(home, settings=ON_TINKER).step([0, 1])
        with monkeypatch.context() as patch:
            patch.setenv("TINKER_API_KEY", "tml-wrong-key")
            assert main(["delete", "a"]) == 1
        assert "Tinker still has its checkpoints" in capsys.readouterr().err
        assert (open_run("a").steps_done, len(tinker.saved)) == (1, 6)
        assert (delete("a")["spent_usd"] > 0, tinker.saved) == (True, {})


def test_damaged_records_strand_no_other_checkpoint_on_tinker(home, delete, tmp_path):
    with fake_tinker(tmp_path / "fake") as tinker:
        stepper = Stepper(home, settings=ON_TINKER)
        lost = stepper.step([0, 1]).checkpoint
        stepper.step([0, 1])
        for key in (stepper.run.status.key, update := stepper.run.update(0).key):
            home.store.put(key, b"{")
        left = {lost.state, lost.sampler, lost.state.replace("/weights/", "/external_weights/")}
        assert (delete("a")["unread"], set(tinker.saved)) == ([update], left)


def test_part_of_a_run_is_neither_taken_over_nor_thrown_away(nano, home, delete):
    home.store.delete("runs/nano/run.json")
    with pytest.raises(UsageError, match="holds part of a run, but not its record"):
        create_or_resume(home.store, {}, "nano")
    assert delete("nano")["freed_bytes"] > 0
    create_or_resume(home.store, {}, "nano")


def test_work_in_hand_writes_nothing_into_the_next_run_of_the_name(nano, home, delete):
    episode = open_ref(home.store, nano.ref).step(0)[0]
    delete("nano")
    new = create_or_resume(home.store, {}, "nano")
    with pytest.raises(Superseded):
        episode.round(0).training_began.commit(Marker())
    assert new.step(0)[0].phase() == "waiting"


def test_the_list_shows_each_run_even_beside_a_damaged_one(nano, home, capsys):
    create_or_resume(home.store, ON_TINKER | STUDY | {"study.entrants": ["sound"]}, "lesson")
    home.store.put("runs/broken/run.json", b"{")
    assert main(["status"]) == 1
    out, err = capsys.readouterr()
    header, lesson, row = (re.split(r"\s{2,}", line) for line in out.splitlines())
    assert header[:8] == ["name", "kind", "state", "steps", "result", "spent", "size", "age"]
    reward = sum(each.reward for each in nano.episodes()) / len(nano.episodes())
    size = f"{home.store.size('runs/nano') / 1e6:.1f} MB"
    assert row == ["nano", "train", "finished", "1/1", f"reward {reward:.3f}", "$0.00", size, "-"]
    assert (lesson[1], lesson[7][:2], "broken/run.json is damaged" in err) == ("teach", "0m", True)
