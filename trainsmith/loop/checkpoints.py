"""A run's checkpoints: finding one by name, and keeping only those that matter.

Checkpoint N is the agent after N steps. It plays step N, or step N + 1 if steps overlap.
"""

from dataclasses import dataclass

import structlog

from trainsmith.config import CheckpointName, CheckpointsConfig
from trainsmith.errors import Interrupt, ProviderDown, RequestRefused, UsageError
from trainsmith.policy import Policy
from trainsmith.runs.records import Checkpoint, Retention, UpdateRecord
from trainsmith.runs.run import Run, other_runs
from trainsmith.runs.scores import mean
from trainsmith.store import Slot
from trainsmith.utils.seeds import digest

log = structlog.get_logger()


@dataclass(frozen=True)
class NumberedCheckpoint:
    """The agent after `number` steps.

    `reward` is the mean of the step that it played. `kept` is None until that is settled.
    """

    number: int
    checkpoint: Checkpoint
    reward: float | None
    kept: bool | None


def all_checkpoints(run: Run) -> list[NumberedCheckpoint]:
    """Return the run's checkpoints in order, including those that were not kept."""
    if not run.config.agent.has_weights or run.first_checkpoint.find() is None:
        return []
    numbered, updates = [], [run.update(step).read() for step in range(run.steps_done)]
    for number, checkpoint in enumerate([run.checkpoint(0), *(u.checkpoint for u in updates)]):
        retention = _retention(run, checkpoint).find()
        played = number + 1 if number and run.config.agent.overlap else number
        reward = _reward(run, played, updates[played]) if played < len(updates) else None
        numbered.append(
            NumberedCheckpoint(number, checkpoint, reward, retention.kept if retention else None)
        )
    return numbered


def best(checkpoints: list[NumberedCheckpoint]) -> NumberedCheckpoint | None:
    """Return the checkpoint whose step had the highest mean reward, or the later of two equals."""
    played = [each for each in checkpoints if each.reward is not None]
    return max(played, key=lambda each: (each.reward, each.number), default=None)


def find_checkpoint(run: Run, name: CheckpointName) -> NumberedCheckpoint:
    """Return the checkpoint that a number, `head` or `best` names, or say why there is none."""
    checkpoints = all_checkpoints(run)
    if not checkpoints:
        raise UsageError(f"the run {run.name!r} has no checkpoint")
    if name == "best":
        chosen = best(checkpoints)
        if chosen is None:
            raise UsageError(f"the run {run.name!r} has no best checkpoint until a step is done")
        return chosen
    head = checkpoints[-1].number
    number = head if name == "head" else name
    if number > head:
        raise UsageError(f"the run {run.name!r} has no checkpoint {number} yet; its head is {head}")
    if checkpoints[number].kept is False:
        left = ", ".join(str(each.number) for each in checkpoints if each.kept is not False)
        raise UsageError(f"checkpoint {number} of {run.name!r} was not kept; these were: {left}")
    return checkpoints[number]


def head_will_expire(run: Run) -> bool:
    """Return whether Tinker has yet to be told to keep the latest checkpoint."""
    if run.config.agent.policy != "tinker" or run.first_checkpoint.find() is None:
        return False
    return _retention(run, run.checkpoint(run.steps_done)).find() is None


def retain(run: Run, policy: Policy, interrupt: Interrupt) -> None:
    """Keep the checkpoints that are wanted, and discard the rest.

    It is safe to repeat. What a provider refuses now is tried again after the next step.
    """
    checkpoints = all_checkpoints(run)
    wanted = _wanted(checkpoints, run.config.checkpoints)
    if run.config.agent.overlap:
        # The one before the head plays the next step.
        wanted |= {each.checkpoint for each in checkpoints[-2:]}
    for other in other_runs(run.store, run.name) if run.config.checkpoints.keep_last else ():
        wanted |= {origin.checkpoint for origin in other.borrowed()}
    # Newest first, so that the head is safe before anything is deleted.
    for each in {each.checkpoint: each for each in reversed(checkpoints)}.values():
        keep = each.checkpoint in wanted
        if each.kept in (keep, False):
            continue
        try:
            (policy.keep if keep else policy.discard)(each.checkpoint, interrupt)
        except (RequestRefused, ProviderDown) as error:
            log.warning("retention_refused", checkpoint=each.number, cause=str(error))
            return
        _retention(run, each.checkpoint).write(Retention(kept=keep))


def _wanted(checkpoints: list[NumberedCheckpoint], config: CheckpointsConfig) -> set[Checkpoint]:
    """By value, since a skipped step shares its parent's checkpoint. A `keep_last` of 0 is all."""
    regular = checkpoints[config.keep_every :: config.keep_every] if config.keep_every else []
    chosen = (*checkpoints[-config.keep_last :], *regular, best(checkpoints))
    return {each.checkpoint for each in chosen if each}


def _retention(run: Run, checkpoint: Checkpoint) -> Slot[Retention]:
    key = f"{run.folder}/checkpoints/{digest(checkpoint.state)}.json"
    return Slot(run.store, key, Retention)


def _reward(run: Run, step: int, update: UpdateRecord) -> float | None:
    if update.diagnostics:
        return update.diagnostics.mean_reward
    return mean(result.reward for result in run.results(step))
