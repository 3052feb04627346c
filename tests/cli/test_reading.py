"""`episodes`, `show --files` and `rescore`, on a real run."""

import csv
import io
import json
import os
import shlex
import subprocess

import pytest

from tests.support.command import PROGRAM
from trainsmith_cli.main import main


@pytest.fixture
def said(nano, capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        return "".join(capsys.readouterr())

    return run


def rewrite(episode, **fields):
    episode.result.write(episode.result.read().model_copy(update=fields))


@pytest.mark.parametrize(
    ("options", "members"),
    [
        ("--sort reward", [2, 3, 0, 1]),
        ("--base-model nano-small --step 0-9", [0, 3]),
        ("--min-reward 0.45 --max-reward 0.85 --family calc_chain --family ledger", [0, 3]),
        ("--outcome invalid --outcome job_failed", [1]),
        ("--cause CPU_limit", [1]),
        ("--step 1", []),
        ("--family ledger", []),
    ],
)
def test_episodes_are_filtered_and_sorted(nano, said, options, members):
    rewrite(nano.step(0)[1], outcome="job_failed", cause="environment.py: cpu_limit: too long")
    rows = map(json.loads, said(f"episodes nano --json {options}").splitlines())
    assert [int(row["id"][-2:]) for row in rows] == members


@pytest.mark.parametrize("cause", ["=1+1", "+1", "-1", "@A1", "\t=1", " \n=1", '"=1', "a;=1"])
def test_a_formula_stays_text_in_the_csv(nano, said, cause):
    rewrite(nano.step(0)[0], cause=cause, reward=-0.1)
    rows = list(csv.DictReader(io.StringIO(said("episodes nano --csv"))))
    assert [row["id"] for row in rows] == [result.id for result in nano.episodes()]
    assert rows[0]["cause"].split(";")[-1].startswith("'")
    assert rows[0]["reward"] == "-0.1", "a number stays a number"


def test_a_job_taken_away_trains_to_the_score_that_it_had(nano, said, tmp_path):
    result, folder = nano.episodes()[3], shlex.quote(str(tmp_path / "my job"))
    line = said(f"show nano {result.id} --files {folder}").splitlines()[-1]
    trained = json.loads(said(f"{line.strip().removeprefix('trainsmith')} --json").splitlines()[0])
    assert trained["base_model"] == result.base_model
    # The run was recorded on another machine, whose last bits may differ.
    assert trained["curve"][0] == pytest.approx(
        nano.step(0)[3].round(0).training.read().curve[0], abs=0.02
    )
    assert trained["post"] == pytest.approx(result.post, abs=0.2)
    assert "empty" in said(f"show nano {result.id} --files {folder}", status=2)


def test_rescore_gives_other_rewards_and_stores_nothing(nano, said):
    def rescored(*settings):
        options = " ".join(f"--set reward.{each}" for each in settings)
        return list(map(json.loads, said(f"rescore nano --json {options}").splitlines()))

    before = {key: nano.store.get(key) for key in nano.store.keys("runs")}
    same = rescored("speed_weight=0.05")
    assert [(row["reward"], row["turned"]) for row in same] == [
        (result.reward, False) for result in nano.episodes()
    ]
    by_speed = rescored("validation_weight=0", "quality_weight=0", "speed_weight=1")
    assert [row["reward"] for row in by_speed] == [result.speed for result in nano.episodes()]
    assert all(row["turned"] for row in by_speed), "the quick jobs were the poor ones"
    assert {key: nano.store.get(key) for key in nano.store.keys("runs")} == before


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("rescore nano --set steps=3", "only reward.* settings"),
        ("rescore nano --set reward.sped_weight=1", "Did you mean reward.speed_weight?"),
        ("episodes nano --step last", "--step takes 3, or a range"),
        ("show nano s000-g00-e00 --revision 1", "has no rerun 1"),
        ("retry nano s000-g00-e00", "only infra_failed is retried"),
        ("replay", "give a run's NAME"),
        ("pause nano", "nano is finished"),
        ("report nano --ui javascript:alert(1)", "needs a URL"),
        ("report nano --out .", "is not a file"),
        ("status --queues", "there is no server to join"),
        ("worker --queue eval", "there is no server to join"),
        ("worker --queue eval --concurrency 0", "--concurrency takes 1 to 1000"),
        ("runner", "set TRAINSMITH_RUNNER_TOKEN"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(said, line, named):
    assert named in said(line, status=2)


def test_a_run_can_be_read_in_a_read_only_home(nano, home, tmp_path):
    (home.folder("temporal") / "embedded.lock").touch()
    # Root would otherwise write whatever the permissions say.
    bound = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    subprocess.check_call(["chmod", "-R", "a-w", home.path])
    try:
        assert subprocess.call([*bound, "touch", home.path / "a"], stderr=subprocess.DEVNULL)
        for words in (["status"], ["report", "nano", f"--out={tmp_path / 'nano.html'}"]):
            subprocess.check_call([*bound, PROGRAM, *words])
    finally:
        subprocess.check_call(["chmod", "-R", "u+w", home.path])
