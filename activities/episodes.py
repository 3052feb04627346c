"""Finds the episode, and checks the lease, that an activity was given."""

from collections.abc import Callable
from typing import TypeVar

from temporalio import activity

from activities.access import Access
from activities.running import Work
from trainsmith.billing.rentals import Rentals
from trainsmith.errors import PodLost, UsageError
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import EpisodeRef, Lease, RoundRef, TurnRef
from trainsmith.runs.reruns import episode_to_play
from trainsmith.runs.run import Run

T = TypeVar("T")


async def work_on_episode(
    access: Access, ref: EpisodeRef, function: Callable[[Run, StoredEpisode, Work], T]
) -> T:
    """Admit the run, and call `function` with it and the episode in a thread."""
    return await access.work_on(
        ref.run, lambda run, work: function(run, open_episode(run, ref), work), rerun=ref.rerun
    )


def open_episode(run: Run, ref: EpisodeRef) -> StoredEpisode:
    """Return the episode or its rerun, and refuse one that the run's settings do not call for."""
    run.refuse_if_split_changed()
    step = run.episode(ref.episode).assignment.step
    planned = [each.assignment.id for each in run.to_play(step)] if step <= run.config.steps else []
    if ref.episode not in planned:
        raise UsageError(f"{run.name} has no episode {ref.episode}")
    if isinstance(ref, TurnRef) and not 0 <= ref.turn < run.config.agent.max_turns:
        raise UsageError(f"an episode of {run.name} has no turn {ref.turn}")
    if isinstance(ref, RoundRef) and not 0 <= ref.round < run.config.agent.rounds:
        raise UsageError(f"an episode of {run.name} has no round {ref.round}")
    return episode_to_play(run, ref.episode, activity.info().workflow_run_id or "", ref.rerun)


def held(lease: Lease) -> Lease:
    """Return the lease, unless it is one that a reset workflow remembers from before the reset."""
    if lease.holder not in {"", activity.info().workflow_run_id}:
        raise PodLost(f"the lease of {lease.pod} was granted before this workflow was reset")
    return lease


def paid_for(run: Run, lease: Lease) -> Lease:
    """Return the lease, unless its rented pod is now paid for by another lease."""
    rental = Rentals(run.store).read().get(held(lease).pod)
    if rental and (rental.account, rental.meter.lease) != (run.account, lease.number):
        raise PodLost(f"{lease.pod} serves another lease")
    return lease
