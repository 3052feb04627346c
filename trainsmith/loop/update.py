"""A step's GRPO update of the agent: build the batch, train, and commit exactly one result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import overload

import structlog

from trainsmith.errors import Interrupt
from trainsmith.models.sequences import Trajectory
from trainsmith.policy import Policy, Update
from trainsmith.reward import advantages
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import Diagnostics, Tokens, UpdateRecord
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean
from trainsmith.utils.seeds import digest

log = structlog.get_logger()


@dataclass(frozen=True)
class Member:
    """An episode of a group, with the reward by which it is compared."""

    episode: StoredEpisode
    turns: int
    reward: float


def rewarded_groups(run: Run, step: int) -> list[list[Member]]:
    """Return a step's groups, without the episodes that were lost and so have no reward."""
    groups = groupby(run.step(step), lambda episode: episode.assignment.group)
    return [list(_members(episodes, run.config.tasks.share_twins)) for _, episodes in groups]


def _members(group: Iterable[StoredEpisode], share: bool) -> Iterator[Member]:
    """Duplicates that were both trained are compared by one reward, as they differ only by noise.

    Otherwise an agent that always writes one job would never tie, and never trip the breaker.
    """
    rewards: dict[str, float] = {}
    for episode in group:
        result = episode.result.read()
        if (reward := result.reward) is not None:
            if share and (jobs := [played.job.files for played in episode.rounds()]):
                same = digest(jobs, result.attempts)
                reward = rewards.setdefault(same, reward)
            yield Member(episode, result.turns, reward)


@dataclass(frozen=True)
class Batch(Sequence[Trajectory]):
    """The trajectories of one update, each read from the store on demand, as they can fill memory.

    A member is an episode, its number of turns and its advantage.
    """

    members: list[tuple[StoredEpisode, int, float]]

    def __len__(self) -> int:
        return len(self.members)

    @overload
    def __getitem__(self, index: int) -> Trajectory: ...

    @overload
    def __getitem__(self, index: slice) -> "Batch": ...

    def __getitem__(self, index: int | slice) -> "Trajectory | Batch":
        if isinstance(index, slice):
            return Batch(self.members[index])
        episode, turns, advantage = self.members[index]
        trajectory = episode.trajectory(turns)
        trajectory.advantage = advantage
        return trajectory


def build_batch(run: Run, step: int) -> Batch:
    """Return a step's episodes that have an advantage, in the order of their ids.

    Results are committed once and never change, so every attempt builds the same batch.
    """
    return _batch_of(run, rewarded_groups(run, step))


def _batch_of(run: Run, groups: list[list[Member]]) -> Batch:
    return Batch(
        [
            (member.episode, member.turns, advantage)
            for group in groups
            if len(group) >= run.config.tasks.group_floor
            for member, advantage in zip(group, advantages([m.reward for m in group]), strict=True)
            if advantage and member.turns
        ]
    )


def update_agent(run: Run, step: int, policy: Policy | None, interrupt: Interrupt) -> UpdateRecord:
    """Train the agent on a finished step, and commit the new checkpoint.

    Every attempt starts from the parent checkpoint, and the first to commit is adopted.

    With no `policy` the step is closed and the agent stays as it is.
    """
    if adopted := run.update(step).find():
        return adopted
    parent, groups = run.checkpoint(step), rewarded_groups(run, step)
    batch = _batch_of(run, groups) if policy else Batch([])
    # Counted first, so that little stands between a paid update and its commit.
    diagnostics, trained_tokens = diagnose(run, step, groups, batch)
    log.info("update_started", step=step, episodes=len(batch))
    # With no gradient, Adam's momentum alone would still move the weights.
    update = None
    if policy and batch:
        update = policy.update(parent, batch, interrupt)
        diagnostics = diagnostics.model_copy(update={"kl": update.kl, "resumed": update.resumed})
        if _strayed(run, step, update):
            log.warning("update_refused", step=step, kl=update.kl)
            diagnostics = diagnostics.model_copy(update={"over_max_kl": True})
    adopted = run.update(step).commit(
        UpdateRecord(
            parent=parent,
            checkpoint=update.checkpoint if update and not diagnostics.over_max_kl else parent,
            episodes=len(batch),
            trained_tokens=trained_tokens,
            max_logprob_gap=update.max_logprob_gap if update else None,
            diagnostics=diagnostics,
        )
    )
    # Tinker lets a checkpoint expire by itself.
    dropped = diagnostics.over_max_kl and not adopted.updated and run.config.agent.policy == "local"
    if policy and update and dropped:
        policy.discard(update.checkpoint, interrupt)
    return adopted


def _strayed(run: Run, step: int, update: Update) -> bool:
    """Whether the agent has moved too far from the one that played the step to learn from it.

    It then stays as it is, and so the next step's samples are its own.
    """
    stale = run.player(run.step(step)[0].assignment) != run.checkpoint(step)
    return stale and (update.kl or 0) > run.config.agent.max_kl


def diagnose(
    run: Run, step: int, rewarded: list[list[Member]], batch: Batch
) -> tuple[Diagnostics, int]:
    """Return a step's diagnostics, less the trainer's, and the sampled tokens in `batch`."""
    groups = [[member.reward for member in group] for group in rewarded]
    whole = [group for group in groups if len(group) >= run.config.tasks.group_floor]
    trained = {episode.folder for episode, _, _ in batch.members}
    tokens, surprise, in_batch = Tokens(), 0.0, 0
    for episode in run.step(step):
        usage = episode.usage()
        tokens += usage.tokens
        surprise -= usage.logprob
        if episode.folder in trained:
            # The last token is only a target.
            tokens += Tokens(trained=usage.length - 1)
            in_batch += usage.tokens.sampled
    has_logprobs = tokens.sampled and run.config.agent.has_weights
    diagnostics = Diagnostics(
        mean_reward=mean(result.reward for result in run.results(step)),
        groups=len(groups),
        tied_groups=sum(len(set(group)) == 1 for group in whole),
        short_groups=len(groups) - len(whole),
        tokens=tokens,
        entropy=surprise / tokens.sampled if has_logprobs else None,
    )
    return diagnostics, in_batch
