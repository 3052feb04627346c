"""Each tracker is read back with its own library, after a stop and a resume."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.fake_wandb import FakeWandb
from tests.support.loopback import serving
from tests.support.steps import Stepper
from trainsmith.results.report import tracking
from trainsmith_cli.launch.report_watcher import ReportWatcher
from trainsmith_cli.main import main

SEED = 918_273_645_546


def play_with_a_stop(home, **settings):
    """The second step closes while nothing watches."""
    stepper = Stepper(home, settings={"seed": SEED} | settings)
    with ReportWatcher(home, stepper.run):
        stepper.step([0, 0.5])
    stepper.step([0, 1])
    with ReportWatcher(home, stepper.run):
        stepper.step([0.5, 1])
    return stepper.run


def test_tensorboard_has_each_step_once(home):
    play_with_a_stop(home, **{"tracking.tensorboard": "boards"})
    events = EventAccumulator(str(home.path / "boards/a")).Reload().Scalars("train/reward")
    assert [(event.step, event.value) for event in events] == [(0, 0.25), (1, 0.5), (2, 0.75)]


def test_wandb_has_each_step_once_in_one_run(home, monkeypatch, tmp_path, capsys):
    import wandb

    service = FakeWandb()
    with serving(service.app) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        for kind in ("CONFIG", "CACHE", "DATA"):
            monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
        try:
            run = play_with_a_stop(home, **{"tracking.wandb": "me/tests"})
        finally:
            wandb.teardown()
    assert "is behind" not in capsys.readouterr().err
    assert [(r["step"], r["train/reward"]) for r in service.rows] == [
        (0, 0.25),
        (1, 0.5),
        (2, 0.75),
    ]
    assert service.run_ids == {run.uid}
    assert str(SEED) not in json.dumps(service.bodies)


def test_a_tracker_that_fails_is_mentioned_once_and_stops_nothing(home, capsys):
    (home.folder("store").parent / "boards").write_text("a file, not a folder")
    stepper = Stepper(home, settings={"tracking.tensorboard": "boards"})
    stepper.step([0, 1])
    with ReportWatcher(home, stepper.run) as watcher:
        pass
    assert capsys.readouterr().err.count("TensorBoard is behind") == 1
    assert watcher.path.is_file()


@pytest.mark.parametrize("name", ["wandb", "tensorboard"])
def test_a_missing_package_is_named_before_anything_starts(home, monkeypatch, capsys, name):
    monkeypatch.setattr(tracking, "find_spec", lambda _: None)
    assert main(["run", f"--set=tracking.{name}=a"]) == 2
    assert f"pip install {name}" in capsys.readouterr().err
