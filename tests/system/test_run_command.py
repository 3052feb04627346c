"""`trainsmith run` as a user runs it: real processes, the real nano agent, nothing scripted."""

import json
import re
import signal
from pathlib import Path

import httpx
import psutil
import pytest

from tests.chaos import faults
from tests.chaos.faults import Fault, at
from tests.chaos.harness import Harness
from tests.chaos.verdict import violations
from tests.support.command import logged, started, survivors, trainsmith
from tests.support.evidence import logprob_shift, work_begun
from tests.support.loopback import DUMMY_KEY
from trainsmith import open_run

SMALL = ("tasks.per_step=2", "tasks.group_size=4", "eval.items=40")
RUN = ("run", "--seed=1", *(f"--set={setting}" for setting in SMALL))
EPISODES = 16


def results(home):
    return len(list(home.glob("store/runs/*/steps/*/*/result.json")))


def assert_all_end(processes):
    assert len(processes) > 3
    assert survivors(processes) == []


def state(home):
    return json.loads(trainsmith(home, "status", "nano", "--json").stdout)["state"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    home = tmp_path_factory.mktemp("undisturbed")
    with started(home, *RUN) as command:
        command.wait_until(lambda: results(home))
        tree = command.tree()
        page = httpx.get(re.search(r"web UI at (\S+)", command.output)[1], trust_env=False)
        listening = {
            connection.laddr.ip
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN and connection.pid in {p.pid for p in tree}
        }
        command.finish()
    assert (page.status_code, {ip.split(".")[0] for ip in listening}) == (200, {"127"})
    assert_all_end(tree)
    return home, command.output


def test_a_run_reports_its_result_and_does_each_piece_of_work_once(undisturbed):
    home, output = undisturbed
    assert "step 1 finished: reward" in output
    assert "nano: finished, 2 of 2 steps done" in output
    assert open_run("nano", home).adapter in output
    *_, report, _, following = output.splitlines()
    assert "a job that changes nothing" in output and following.endswith(" episodes nano")
    assert "Plotly.newPlot" in Path(report.removeprefix("Report: ")).read_text()
    assert set(work_begun(home).values()) == {1}


def test_each_update_favours_the_better_episodes(undisturbed):
    run = open_run("nano", undisturbed[0])
    assert len({run.checkpoint(step) for step in range(3)}) == 3
    for step in range(2):
        shift = logprob_shift(run, step)
        assert shift.above_average > shift.below_average
        assert run.update(step).read().max_logprob_gap < 1e-3


def test_a_run_can_be_read_without_a_server(undisturbed):
    home, _ = undisturbed
    status = json.loads(trainsmith(home, "status", "nano", "--json").stdout)
    assert (status["state"], status["steps_done"], status["spent_usd"]) == ("finished", 2, 0)
    assert (home / status["adapter"] / "adapter_model.safetensors").is_file()
    assert re.search(r"nano +train +finished +2/2", trainsmith(home, "status").stdout)

    rows = list(map(json.loads, trainsmith(home, "episodes", "nano", "--json").stdout.splitlines()))
    assert (len(rows), rows[0]["id"], rows[-1]["step"]) == (EPISODES, "s000-g00-e00", 1)
    assert {row["family"] for row in rows} == {
        "calc_chain",
        "multi_hop",
        "string_pipeline",
        "ledger",
    }
    best = max(rows, key=lambda row: row["reward"])
    assert (best["outcome"], best["base_model"][:5]) == ("trained", "nano-")
    assert best["post"] > best["best_pre"] >= best["pre"]
    terms = 0.35 * best["validation"] + 0.6 * best["quality"] + 0.05 * best["speed"]
    assert best["reward"] == pytest.approx(terms)
    assert best["id"] in trainsmith(home, "episodes", "nano").stdout

    shown = trainsmith(home, "show", "nano", best["id"]).stdout
    for part in ("== agent, turn 1", "def load_environment", f"Reward {best['reward']:.3f} ="):
        assert part in shown


def test_a_finished_run_is_not_run_again_or_changed(undisturbed):
    home, _ = undisturbed
    again, changed = trainsmith(home, *RUN), trainsmith(home, "run", "--seed=2")
    assert (again.returncode, changed.returncode) == (0, 2)
    assert "Extend it with --steps 3" in again.stdout
    assert "seed is 1, not 2" in changed.stderr


def assert_same_run(home, other_home):
    run, other = open_run("nano", home), open_run("nano", other_home)
    assert (run.state, len(run.episodes())) == ("finished", EPISODES)
    assert run.episodes() == other.episodes()
    assert run.checkpoint(2) == other.checkpoint(2)


@pytest.mark.slow
def test_a_run_under_faults_ends_as_the_undisturbed_one_and_repeats_nothing(undisturbed, tmp_path):
    """The short form of `make chaos`."""
    hand = [at(faults.SAMPLED), at(faults.TRAINED), at(faults.UNCOMMITTED), at(faults.COMMITTED)]
    hand += [Fault("full", "store", seconds=2), Fault("kill", "server")]
    hand += [Fault("failing", "store", seconds=2), Fault("freeze", "runners", seconds=2)]
    harness, run = Harness(tmp_path, RUN), open_run("nano", undisturbed[0])
    harness.run(hand, 1, print)
    assert {strike.fault for strike in harness.strikes} == set(hand)
    assert list(violations(harness, run)) == []

    # The verdict can fail.
    (harness.home / "logs/pod-0.log").write_text(
        json.dumps(logged(harness.home, "training_finished")[-1] | {"event": "training_started"})
        + f"\n{DUMMY_KEY}"
    )
    open_run("nano", harness.home).step(0)[0].result.delete()
    found = " ".join(violations(harness, run))
    assert all(words in found for words in ("s000-g00-e00 is None", "begun again", "holds a key"))


@pytest.mark.slow
def test_stopping_sharing_and_extending_leave_the_result_as_it_was(undisturbed, tmp_path):
    with started(tmp_path, *RUN, "--steps=1") as first:
        first.wait_until(lambda: results(tmp_path) >= 2)
        tree = first.tree()
        first.process.send_signal(signal.SIGINT)
        first.finish(status=130)
    assert "go on with `trainsmith run --name nano`" in first.output
    assert_all_end(tree)
    assert state(tmp_path) == "interrupted"

    with started(tmp_path, "run", "--name=nano") as owner:
        owner.wait_until(lambda: "Resuming nano: 1 step" in owner.output)
        with started(tmp_path, "run", "--name=nano", "--steps=2") as guest:
            guest.wait_until(lambda: "Resuming nano: 2 steps" in guest.output)
            assert "Changed: steps was 1, and is now 2." in guest.output
            assert f"Using the workers of process {owner.process.pid}" in guest.output
            owner.wait_until(lambda: results(tmp_path) > EPISODES // 2)
            tree = owner.tree()
            owner.process.kill()
            assert_all_end(tree)
            guest.finish()
    assert_same_run(tmp_path, undisturbed[0])
