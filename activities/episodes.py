"""Finds the episode, and checks the lease, that an activity was given."""

from temporalio import activity

from trainsmith.episodes import StoredEpisode
from trainsmith.errors import PodLost
from trainsmith.references import EpisodeRef, Lease
from trainsmith.revisions import episode_to_play
from trainsmith.runs import Run
from trainsmith.store import Store


def open_episode(store: Store, ref: EpisodeRef) -> tuple[Run, StoredEpisode]:
    run, execution = Run(store, ref.run), activity.info().workflow_run_id or ""
    # Its workflows may have been left open by an earlier release.
    run.refuse_if_split_changed()
    return run, episode_to_play(run, ref.episode, execution, ref.rerun)


def own(lease: Lease) -> Lease:
    """A reset workflow remembers a lease that is over, and for which no money is reserved."""
    if lease.holder not in {"", activity.info().workflow_run_id}:
        raise PodLost(f"the lease of {lease.pod} was granted before this workflow was reset")
    return lease
