"""Episodes whose jobs are the same in every way, and so are trained and scored only once.

A run's limits and engine never change, so its files, its seed and the eval's items decide.
"""

from dataclasses import replace

import structlog

from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.run import Run
from trainsmith.types import JobFiles
from trainsmith.utils.seeds import digest

log = structlog.get_logger()


def job_id(run: Run, episode: StoredEpisode, files: JobFiles) -> str:
    """Twins have one, so that whichever takes over finds the weights that another left."""
    own, began = episode.assignment, episode.training_began.find()
    if began and began.job:
        return began.job
    if began or not run.config.tasks.share_twins:
        return digest(run.uid, own.id, files)
    return digest(run.uid, own.training_seed, own.family, own.variant, own.edition, files)


def is_finished(episode: StoredEpisode) -> bool:
    """Whether its job has a score, or a fault that leaves nothing to score."""
    training = episode.training.find()
    return bool(training and (training.fault or episode.score.find()))


def finished_twin(run: Run, episode: StoredEpisode) -> StoredEpisode | None:
    files = episode.accepted_job()[0]
    finished = filter(is_finished, _same_seed_and_exam(run, episode))
    return next((other for other in finished if other.accepted_job()[0] == files), None)


def take_twins_result(run: Run, episode: StoredEpisode) -> bool:
    """Whether there was one."""
    if (twin := finished_twin(run, episode)) is None:
        return False
    episode.training.write(twin.training.read())
    if score := twin.score.find():
        episode.score.commit(score)
    log.info("result_shared", twin=twin.assignment.id)
    return True


def _same_seed_and_exam(run: Run, episode: StoredEpisode) -> list[StoredEpisode]:
    own, config = episode.assignment, run.config
    if not own.held_out:
        return run.group_of(episode)
    # One step later too, which may be under way already.
    rounds = filter(config.held_out.episodes_at, range(own.step + 2))
    return [run.episode(replace(own, step=step).id) for step in rounds if step != own.step]
