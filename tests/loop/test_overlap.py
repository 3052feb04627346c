"""What overlap changes in the agent's sampling and updates."""

import numpy as np
import pytest

from tests.support.policies import ON_TINKER, fake_tinker, policy_maker
from tests.support.steps import Stepper
from trainsmith.errors import never_interrupt
from trainsmith.loop.checkpoints import all_checkpoints
from trainsmith.loop.update import build_batch
from trainsmith.policy.resume_check import sample_batch
from trainsmith_cli.main import main

OVERLAP = {"agent.overlap": True, "agent.max_kl": 99}


def played_by(stepper, step, version):
    (first, _) = batch = build_batch(stepper.run, step)
    scored = stepper.policy.logprobs(stepper.run.checkpoint(version), batch)[0]
    return np.allclose(scored, first.logprobs, atol=2e-5)


def test_each_step_is_played_one_update_behind_and_says_so(home):
    stepper = Stepper(home, settings=OVERLAP | {"held_out.every": 2})
    for reward in (0.1, 0.2, 0.9):
        stepper.step([0, 2 * reward])
    run = stepper.run
    assert [result.policy_version for result in run.episodes()] == [0, 0, 0, 0, 1, 1]
    assert [played_by(stepper, 2, version) for version in range(4)] == [False, True, False, False]
    assert [each.reward for each in all_checkpoints(run)] == [0.1, 0.9, None, None]
    assert run.player(run.held_out(2)[0].assignment) == run.checkpoint(2)


def test_the_checkpoint_that_plays_the_next_step_is_kept(home):
    stepper = Stepper(home, settings=OVERLAP | {"checkpoints.keep_last": 1})
    for reward in (0.9, 0.2, 0.1):
        stepper.step([0, reward])
    assert [each.kept for each in all_checkpoints(stepper.run)] == [True, False, True, True]


def test_an_update_on_samples_that_are_too_stale_is_not_adopted(home, capsys):
    stepper = Stepper(home, settings=OVERLAP | {"agent.max_kl": 1e-9, "agent.lr": 0.02})
    updates = [stepper.step([0, 1]) for _ in range(3)]
    assert [update.updated for update in updates] == [True, False, True]
    assert [update.diagnostics.over_max_kl for update in updates] == [False, True, False]
    assert updates[2].max_logprob_gap < 1e-3, "the step after it is on-policy"
    assert len(list(home.path.glob("store/runs/a/adapters/*/optimizer.*"))) == 3
    assert main(["status", "a"]) == 0
    assert "no update: over agent.max_kl" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overlap", "ratio", "moves"),
    [(True, 1.3, False), (True, 1.1, True), (True, 1 / 1.3, True), (False, 1.3, True)],
)
def test_a_token_that_has_already_moved_past_the_clip_is_not_pushed(home, overlap, ratio, moves):
    policy = policy_maker(home.store, {"agent.overlap": overlap})()
    batch = sample_batch(policy, start := policy.initialise())[:2]
    for trajectory, sign in zip(batch, (1, -1), strict=True):
        trajectory.advantage = sign
        trajectory.logprobs = [each - sign * np.log(ratio) for each in trajectory.logprobs]
    end = policy.update(start, batch, never_interrupt).checkpoint
    assert (policy.logprobs(end, batch) != policy.logprobs(start, batch)) == moves


def test_tinker_is_asked_for_the_clipped_loss_only_with_overlap(home, tmp_path):
    with fake_tinker(tmp_path / "fake") as tinker:
        for name, overlap in (("a", False), ("b", True)):
            settings = ON_TINKER | {"agent.overlap": overlap, "agent.clip": 0.25}
            Stepper(home, name, settings).step([0, 1])
    clipped = {"clip_low_threshold": 0.75, "clip_high_threshold": 1.25}
    assert tinker.losses == [("importance_sampling", {}), ("ppo", clipped)]
