"""Duplicate jobs: those of one run with the same files, training seed and eval set.

A run's limits and engine never change, so duplicates have the same result. A job takes that of a
duplicate that has finished. Duplicates that are under way at the same time are both trained,
and so are those in a run of several rounds, where each episode needs weights of its own.
"""

from dataclasses import replace

import structlog

from trainsmith.runs.episodes import StoredEpisode, StoredRound
from trainsmith.runs.run import Run

log = structlog.get_logger()


def reuse_duplicate(run: Run, played: StoredRound) -> bool:
    """Copy the result of a finished duplicate of the round's job. Return whether there is one."""
    episode = played.episode
    if not run.config.tasks.share_twins or run.config.agent.rounds > 1:
        return False
    for other in _same_seed_and_eval_set(run, episode):
        if (theirs := other.round(0)).is_finished() and theirs.job.files == played.job.files:
            played.training.write(theirs.training.read())
            if score := other.score.find():
                episode.score.commit(score)
            log.info("result_shared", duplicate=other.assignment.id)
            return True
    return False


def _same_seed_and_eval_set(run: Run, episode: StoredEpisode) -> list[StoredEpisode]:
    own, config = episode.assignment, run.config
    if not own.held_out:
        return run.group_of(episode)
    # One step later too, which may be under way already.
    steps = filter(config.held_out.episodes_at, range(own.step + 2))
    return [run.episode(replace(own, step=step).id) for step in steps if step != own.step]
