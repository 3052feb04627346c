"""Stop 3 of an episode: train the job on a leased pod."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from trainsmith.compute import connect
from trainsmith.engine import TrainRequest
from trainsmith.episode.duplicates import reuse_duplicate
from trainsmith.episode.eval_sets import eval_set_of
from trainsmith.episode.integrity import with_overlap
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.jobs.config import JobConfig, parse_job_config
from trainsmith.jobs.task_files import with_task_files
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import Lease
from trainsmith.runs.records import JobProgress, Marker, Measure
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
    """Train the job, unless its result is known. Return whether the pod has weights to score."""
    if episode.job_is_finished() or reuse_duplicate(run, episode):
        discard_leftovers(run, episode, lease, interrupt)
        return False
    files, _ = episode.accepted_job()
    job = episode.job_id(run.uid)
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
                discard_job(runner, job)
            raise
        # Replaced, not committed: if lost weights were trained again, this describes the new ones.
        episode.training.write(with_overlap(training, eval_set.items, eval_set.task))
        if training.fault:
            discard_job(runner, job)
    return training.fault is None


def _progress_writer(
    run: Run, episode: StoredEpisode, files: JobFiles
) -> Callable[[Training], None]:
    """Return a function that stores the job's progress for commands to show, now and then."""
    job, _ = parse_job_config(files.get(CONFIG, ""), run.config.job)
    clock, due = job and JobClock(job), time.monotonic() + _PROGRESS_SECONDS

    def write(training: Training) -> None:
        nonlocal due
        if (progress := clock and clock.progress(training)) and time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            episode.progress.write(progress)

    return write


def discard_leftovers(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    """Delete the weights of a finished job, in case a crash came before they were deleted."""
    with connect(run.store, lease, interrupt) as runner:
        discard_job(runner, episode.job_id(run.uid))


def discard_job(runner: RunnerClient, job: str) -> None:
    """Stop a job on its pod, and delete its weights."""
    try:
        with suppress(Cancelled):
            runner.discard(job)
    except PodLost:
        # Local pods share a folder that outlives them, so the next lease must clear it.
        if runner.is_local:
            raise


class JobClock:
    """Times one job's steps from the reports that it sees. Each stage is timed on its own."""

    def __init__(self, job: JobConfig) -> None:
        self._job = job
        self._first: dict[str, tuple[float, int]] = {}

    def progress(self, training: Training) -> JobProgress | None:
        """Return the job's step and its time left, or None until a step has ended."""
        if training.curve and self._job.rl:
            return self._of("reward", training.curve, self._job.rl.max_steps)
        if training.losses and self._job.sft:
            return self._of("loss", list(training.losses), self._job.sft.max_steps)
        return None

    def _of(self, measure: Measure, values: list[float | None], steps: int) -> JobProgress:
        now, step = time.monotonic(), len(values)
        since, first_step = self._first.setdefault(measure, (now, step))
        left = (now - since) / (step - first_step) * (steps - step) if step > first_step else None
        return JobProgress(
            measure=measure, step=step, steps=steps, value=values[-1], seconds_left=left
        )
