"""Duplicate jobs: those of one run with the same files, training seed and eval set.

A run's limits and engine never change, so duplicates have the same result. A job takes that of a
duplicate that has finished. Duplicates that are under way at the same time are both trained.
"""

from dataclasses import replace

import structlog

from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.run import Run

log = structlog.get_logger()


def reuse_duplicate(run: Run, episode: StoredEpisode) -> bool:
    """Copy the result of a finished duplicate of the episode's job. Return whether there is one."""
    if not run.config.tasks.share_twins:
        return False
    files = episode.accepted_job()[0]
    for other in _same_seed_and_eval_set(run, episode):
        if other.job_is_finished() and other.accepted_job()[0] == files:
            episode.training.write(other.training.read())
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
    rounds = filter(config.held_out.episodes_at, range(own.step + 2))
    return [run.episode(replace(own, step=step).id) for step in rounds if step != own.step]
