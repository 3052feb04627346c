from types import SimpleNamespace

from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import AppliedTurn, EpisodeResult, Marker
from trainsmith.types import Verdict
from trainsmith_cli.output import progress


def test_progress_gives_phases_reward_and_time_left(home, capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    run, now = create_or_resume(home.store, {}, "a"), 0
    shown = progress.Progress(run)
    now = 30
    shown.show(run)
    *finished, training = run.step(0)[:5]
    for episode, reward in zip(finished, (0.2, 0.4, None, 0.9), strict=True):
        fields = {"id": "", "step": 0, "family": "", "variant": 0, "outcome": "trained"}
        episode.result.write(EpisodeResult(**fields, reward=reward))
    training.turn(0).applied.write(AppliedTurn(text="", replies=[], files={}, submitted=True))
    training.turn(0).verdict.write(Verdict(base_model="nano-small"))
    training.round(0).training_began.write(Marker())
    now = 50
    shown.show(run)
    assert capsys.readouterr().out.splitlines() == [
        "[0m30s] step 0: starting pods and measuring baselines",
        "[0m50s] step 0: 4/40 done, 35 waiting, 1 training | reward 0.500 | about 6m20s left",
    ]
