"""A step's GRPO update of the agent: build the batch, train, and commit exactly one result."""

from itertools import groupby

import structlog

from trainsmith.errors import Interrupt
from trainsmith.policy import Policy
from trainsmith.records import UpdateRecord
from trainsmith.reward import advantages
from trainsmith.runs import Run
from trainsmith.sequences import Trajectory

log = structlog.get_logger()


def build_batch(run: Run, step: int) -> list[Trajectory]:
    """In the order of episode ids. It leaves out episodes with no reward or no advantage."""
    batch = []
    for _, members in groupby(run.step(step), lambda episode: episode.assignment.group):
        scored = [
            (episode, result.turns, result.reward)
            for episode in members
            if (result := episode.result.read()).reward is not None
        ]
        centred = advantages([reward for _, _, reward in scored])
        for (episode, turns, _), advantage in zip(scored, centred, strict=True):
            if advantage and turns:
                batch.append(episode.trajectory(turns))
                batch[-1].advantage = advantage
    return batch


def update_agent(run: Run, step: int, policy: Policy, interrupt: Interrupt) -> UpdateRecord:
    """Every attempt starts from the parent checkpoint, and the first to commit is adopted."""
    if adopted := run.update(step).find():
        return adopted
    parent, batch = run.checkpoint(step), build_batch(run, step)
    log.info("update_started", episodes=len(batch))
    # With no gradient, Adam's momentum alone would still move the weights.
    update = policy.update(parent, batch, interrupt) if batch else None
    return run.update(step).commit(
        UpdateRecord(
            parent=parent,
            checkpoint=update.checkpoint if update else parent,
            episodes=len(batch),
            trained_tokens=sum(len(trajectory.sampled) for trajectory in batch),
            max_logprob_gap=update.max_logprob_gap if update else None,
        )
    )
