"""Two outer steps of the real command, workflows, jobs and SDK, with SkyRL as the trainer."""

import numpy as np
import pytest

from tests.support.command import logged, started
from tests.support.evidence import logprob_shift
from trainsmith.loop.update import build_batch
from trainsmith.policy.factory import open_policy
from trainsmith.runs.run import open_run

pytestmark = pytest.mark.timeout(3000)

SETTINGS = ("agent.policy=tinker", "tasks.variants=1", "agent.max_turns=5", "budget.usd=1")
SETTINGS += tuple(f"tinker.{kind}_price=0" for kind in ("prefill", "sample", "train"))
RUN = ("run", "--name=a", "--seed=0", "--steps=2", *(f"--set={each}" for each in SETTINGS))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    home = tmp_path_factory.mktemp("undisturbed")
    with started(home, *RUN) as command:
        command.finish()
    return open_run("a", home)


def logprobs(run, checkpoint, batch):
    return np.concatenate(open_policy(run).logprobs(run.checkpoint(checkpoint), batch))


def test_both_updates_change_the_weights(undisturbed):
    run = undisturbed
    assert (run.state, run.steps_done, len(run.episodes())) == ("finished", 2, 80)
    assert "trained" in {result.outcome for result in run.episodes()}
    for step in range(2):
        update, batch = run.update(step).read(), build_batch(run, step)
        change = np.abs(logprobs(run, step + 1, batch) - logprobs(run, step, batch)).max()
        shift = logprob_shift(run, step)
        print(
            f"update {step}: {len(batch)} episodes; largest logprob change {change:.3f}; "
            f"{shift.above_average:+.3f} above average, {shift.below_average:+.3f} below; "
            f"sampler-trainer gap {update.max_logprob_gap:.1e}"
        )
        assert change > 1e-3 > update.max_logprob_gap
        assert shift.above_average > shift.below_average
        assert not update.diagnostics.resumed, "the live client is kept between steps"


def test_a_worker_killed_just_after_optim_step_changes_nothing(undisturbed, proxy, home):
    applied = []

    def kill_at_the_second():
        # The second, since only then has the optimizer any state to lose.
        applied.append(True)
        if len(applied) == 2:
            command.child("workers.models").kill()

    proxy.after_optim_step = kill_at_the_second
    try:
        with started(home.path, *RUN) as command:
            command.finish()
    finally:
        proxy.after_optim_step = lambda: None
    run = open_run("a")
    assert (len(applied), len(logged(home.path, "process_restarted"))) == (3, 1)
    assert [run.update(step).read().diagnostics.resumed for step in range(2)] == [False, True]
    assert run.episodes() == undisturbed.episodes()

    batch = build_batch(run, 1)
    expected = logprobs(undisturbed, 2, batch)
    difference = np.abs(logprobs(run, 2, batch) - expected).max()
    policy = open_policy(run)
    doubled = policy.update(run.checkpoint(2), batch, lambda: None).checkpoint
    control = np.abs(np.concatenate(policy.logprobs(doubled, batch)) - expected).max()
    print(
        f"largest logprob difference over {expected.size} tokens: {difference:.1e} after the kill; "
        f"{control:.1e} had the update been applied twice"
    )
    assert difference < 1e-6 < 1e-3 < control
