"""What is done on a leased pod. Each function first looks for its result in the store."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from trainsmith.compute import connect
from trainsmith.engine import TrainRequest
from trainsmith.episode.duplicates import is_finished, take_twins_result
from trainsmith.episode.duplicates import job_id as job_id
from trainsmith.episode.eval_sets import eval_set_of
from trainsmith.episode.integrity import with_overlap
from trainsmith.episode.progress import JobClock
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.task_files import with_task_files
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import Lease
from trainsmith.runs.records import Marker
from trainsmith.runs.run import Run
from trainsmith.sandbox.folders import CONFIG
from trainsmith.types import JobFiles, Training

log = structlog.get_logger()

# A bucket bills each write.
_PROGRESS_SECONDS = 10


def train_job(
    run: Run,
    episode: StoredEpisode,
    lease: Lease,
    report: Callable[[Training], None],
    interrupt: Interrupt,
) -> bool:
    """Whether there are now weights on the pod to score."""
    if is_finished(episode) or (run.config.tasks.share_twins and take_twins_result(run, episode)):
        _clear_away(run, episode, lease, interrupt)
        return False
    files, _ = episode.accepted_job()
    job = job_id(run, episode, files)
    eval_set, show = eval_set_of(episode.assignment), _progress_writer(run, episode, files)
    files = with_task_files(files, eval_set.task, run.config.job)
    request = TrainRequest.of(run.config, files, episode.assignment.training_seed)

    def note(training: Training) -> None:
        report(training)
        show(training)

    with connect(run.store, lease, interrupt) as runner:
        episode.training_began.commit(Marker(job=job))
        try:
            training = runner.train(job, request, note, interrupt)
        except Withdrawn:
            # If only this worker is stopping, the job goes on, and the next attaches to it.
            with suppress(PodLost):
                _discard(runner, job)
            raise
        # Replaced, not committed: if lost weights were trained again, this describes the new ones.
        episode.training.write(with_overlap(training, eval_set.items, eval_set.task))
        if training.fault:
            _discard(runner, job)
    return training.fault is None


def _progress_writer(
    run: Run, episode: StoredEpisode, files: JobFiles
) -> Callable[[Training], None]:
    """Commands read a job's progress from the store. A short job writes none."""
    job, _ = parse_job_config(files.get(CONFIG, ""), run.config.job)
    clock, due = job and JobClock(job), time.monotonic() + _PROGRESS_SECONDS

    def write(training: Training) -> None:
        nonlocal due
        if (progress := clock and clock.progress(training)) and time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            episode.progress.write(progress)

    return write


def _clear_away(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    """What an attempt left that died between storing its result and discarding the job."""
    with connect(run.store, lease, interrupt) as runner:
        _discard(runner, job_id(run, episode, episode.accepted_job()[0]))


def _discard(runner: RunnerClient, job: str) -> None:
    try:
        with suppress(Cancelled):
            runner.discard(job)
    except PodLost:
        # Local pods share a shelf that outlives them, so the next lease must clear it.
        if runner.is_local:
            raise
