"""The lines that `run` ends with. tests/system follows a real run to them."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.support.command_line import parse
from tests.support.manual import page_text
from trainsmith.runs.records import EpisodeResult, RunRecord, RunStatus
from trainsmith.runs.run import Run, record_slot
from trainsmith.settings import resolve
from trainsmith_cli.main import INTERRUPTED, main
from trainsmith_cli.output import summary


@pytest.fixture
def summed_up(home, monkeypatch, tmp_path):
    """Sums up a run whose steps each had one episode, with the given reward."""

    def sum_up(rewards, settings=None, status=None, no_workers=False):
        config = resolve({"name": "a", "seed": 7, **(settings or {})})
        record_slot(home.store, "a").write(RunRecord(config=config, uid="a"))
        (run := Run(home.store, "a")).status.write(status or RunStatus(state="finished"))
        fields = {"id": "s", "step": 0, "family": "ledger", "variant": 0, "outcome": "trained"}
        results = [EpisodeResult(**fields, reward=r, best_pre=0.45, post=0.3) for r in rewards]
        with monkeypatch.context() as patch:
            patch.setattr(Run, "steps_done", len(rewards))
            patch.setattr(Run, "adapter", "the/adapter")
            patch.setattr(Run, "results", lambda _, step: [results[step]])
            patch.setattr("trainsmith_cli.output.status.step_diagnostics", lambda _: [])
            (report := tmp_path / "a.html").touch()
            return summary.run_summary(run, home, report, 92, no_workers)

    return sum_up


def next_words(text):
    """What follows the program's name in the last line."""
    return shlex.split(text.rpartition("\nNext: ")[2].partition(" -m trainsmith_cli ")[2])


def test_a_first_run_is_compared_with_doing_nothing_and_called_too_short(summed_up, tmp_path):
    *lines, _, _ = summed_up([0.561, 0.6]).splitlines()
    assert lines == [
        "a: finished, 2 of 2 steps done",
        "",
        "The agent's mean reward was 0.600 in the last step, and 0.561 in the first.",
        "That does not beat a job that changes nothing, which earns up to 0.693.",
        "The models that it trained in the last step score 0.300, and the best untrained ones "
        "0.450.",
        "",
        "This run has too few steps to show what the agent can learn. In two longer runs with",
        "these settings, most of the gain came within 12 steps, and the reward was 0.87 after 30.",
        "",
        "Seed: 7",
        "Adapter: the/adapter",
        "Time: 1m32s",
        f"Report: {tmp_path}/a.html",
    ]


def test_the_figures_are_those_of_the_manual():
    page = " ".join(page_text("results").split())
    assert f"two agents for {summary.MEASURED_STEPS} steps" in page
    assert f"within {summary.ENOUGH_STEPS} steps" in page
    row = page.partition("| Reward |")[2].split("|")[:2]
    assert {round(float(cell.split()[-1]), 2) for cell in row} == {summary.MEASURED_REWARD}


@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        (12, {}),
        (2, {"preset": "smol"}),
        (2, {"agent.lr": 0.5}),
        (2, {"tasks.group_size": 4}),
    ],
)
def test_nothing_is_promised_of_other_settings_or_a_long_enough_run(summed_up, steps, settings):
    text = summed_up([0.9] * steps, settings | {"steps": steps})
    assert "That beats a job that changes nothing" in text
    assert "too few" not in text and "0.87" not in text
    assert next_words(text) == ["episodes", "a"]


def test_the_next_command_extends_the_run_as_it_was_started(summed_up, home, monkeypatch):
    text = summed_up([0.5, 0.6], {"sandbox.without": ["uid"]}, no_workers=True)
    assert Run(home.store, "a").sandbox_warning in text
    assert parse(next_words(text)).no_workers
    monkeypatch.setattr("trainsmith_cli.agent.run.follow_run", lambda *_: False)
    assert main(next_words(text)) == INTERRUPTED
    config = Run(home.store, "a").config
    assert (config.steps, config.seed, config.sandbox.without) == (12, 7, ("uid",))


def test_a_pause_keeps_its_cause_its_spend_and_the_way_on(summed_up):
    status = RunStatus(state="paused", error="the cap is reached")
    text = summed_up([], {"budget.usd": 5}, status)
    for words in ("Cause: the cap is reached", "Cap: $5.00, of which", "resume a --cap USD"):
        assert words in text
    assert "No step has finished" in text and "Next:" not in text


def test_a_data_task_is_compared_with_the_sft_job_too(summed_up, monkeypatch):
    compared = [{"family": "bikes", "reward": 0.9, "agent_reward": 0.8}]
    monkeypatch.setattr("trainsmith.results.study.findings.sft_comparison", lambda _: compared)
    assert "On bikes the fixed sft job earns 0.900, and the agent 0.800" in summed_up([0.8, 0.8])


def test_a_step_that_lost_every_episode_is_compared_with_nothing(summed_up):
    text = summed_up([0.5, None])
    assert "No episode of the last step got a reward." in text and "beat" not in text


@pytest.mark.parametrize("started_as", ["trainsmith", "'my venv/trainsmith'"])
def test_the_commands_work_when_pasted_into_a_shell(nano, home, tmp_path, started_as):
    (folder := tmp_path / "my venv").mkdir()
    entry = "import sys; from trainsmith_cli.main import main; sys.exit(main())"
    (folder / "trainsmith").write_text(f"#!{sys.executable}\n{entry}")
    (folder / "trainsmith").chmod(0o755)
    moved = home.path.rename(tmp_path / "it's home")
    variables = os.environ | {"PATH": str(folder) if started_as == "trainsmith" else "/nowhere"}
    del variables["TRAINSMITH_HOME"]

    def shell(line):
        return subprocess.check_output(line, shell=True, cwd=tmp_path, env=variables, text=True)

    prefix = f"TRAINSMITH_HOME={shlex.quote(str(moved))} {started_as}"
    *_, tables, following = shell(f"{prefix} resume nano").splitlines()
    assert following == f"Next: {prefix} episodes nano"
    assert "s000-g00-e00" in shell(following.removeprefix("Next: "))
    assert "best_base" in shell(tables.removeprefix("Results by step: "))
