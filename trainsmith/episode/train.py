"""Stop 3 of an episode: train the job on a leased pod."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from trainsmith.compute import connect
from trainsmith.engine import TrainRequest
from trainsmith.episode.duplicates import reuse_duplicate
from trainsmith.episode.eval_sets import dev_set_of, eval_set_of
from trainsmith.episode.integrity import with_overlap
from trainsmith.episode.rounds import train_request
from trainsmith.episode.trained_models import send_weights
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.jobs.config import JobConfig
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode, StoredRound, upload_id
from trainsmith.runs.messages import Lease
from trainsmith.runs.planning import Assignment
from trainsmith.runs.records import JobProgress, Marker, Measure
from trainsmith.runs.run import Run
from trainsmith.types import Training

log = structlog.get_logger()

# A bucket bills each write.
_PROGRESS_SECONDS = 10


def train_job(
    run: Run,
    played: StoredRound,
    lease: Lease,
    report: Callable[[Training], None],
    interrupt: Interrupt,
) -> bool:
    """Train the job, unless its result is known. Return whether the pod has weights to score."""
    if played.is_finished() or reuse_duplicate(run, played):
        discard_leftovers(run, played, lease, interrupt)
        return False
    episode, job = played.episode, played.job_id(run.uid)
    request = train_request(run.config, played, job)
    again = played.training_began.find() is not None
    show = _progress_writer(episode, request, 0 if again else _PROGRESS_SECONDS)

    def note(training: Training) -> None:
        report(training)
        show(training)

    with connect(run.store, lease, interrupt) as runner:
        if played.number or again:
            # It is still that of the round before, or of steps that a crash may have lost.
            episode.progress.delete()
        played.training_began.commit(Marker(job=job))
        if (start := played.job.start) is not None:
            send_weights(run.store, episode.round(start).dev.read(), runner, upload_id(job))
        try:
            training = runner.train(job, request, note, interrupt)
        except Withdrawn:
            # If only this worker is stopping, the job goes on, and the next attaches to it.
            with suppress(PodLost):
                discard_round(runner, played, job)
            raise
        # Replaced, not committed: if lost weights were trained again, this describes the new ones.
        played.training.write(_with_overlaps(training, episode.assignment))
        if training.fault:
            discard_round(runner, played, job)
    return training.fault is None


def _with_overlaps(training: Training, assignment: Assignment) -> Training:
    eval_set = eval_set_of(assignment)
    dev = dev_set_of(assignment).items if assignment.rounds > 1 else []
    return with_overlap(training, eval_set.items, eval_set.task, dev)


def _progress_writer(
    episode: StoredEpisode, request: TrainRequest, first_after: float
) -> Callable[[Training], None]:
    """Return a function that stores the job's progress for commands to show, now and then."""
    job, _ = request.parse()
    clock, due = job and JobClock(job), time.monotonic() + first_after

    def write(training: Training) -> None:
        nonlocal due
        if (progress := clock and clock.progress(training)) and time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            episode.progress.write(progress)

    return write


def discard_leftovers(run: Run, played: StoredRound, lease: Lease, interrupt: Interrupt) -> None:
    """Delete the weights of a finished job, in case a crash came before they were deleted."""
    with connect(run.store, lease, interrupt) as runner:
        discard_round(runner, played, played.job_id(run.uid))


def discard_round(runner: RunnerClient, played: StoredRound, job: str) -> None:
    """Stop a round's job on its pod, and delete its weights and those that it started from."""
    discard_job(runner, job)
    if played.job.start is not None:
        discard_job(runner, upload_id(job))


def discard_job(runner: RunnerClient, job: str) -> None:
    """Stop a job on its pod, and delete its weights and its checkpoint."""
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
        self._last: dict[str, int] = {}

    def progress(self, training: Training) -> JobProgress | None:
        """Return the job's step and its time left, or None until a step has ended."""
        if training.curve and self._job.rl:
            return self._of("reward", training.curve, self._job.rl.max_steps)
        if training.losses and self._job.sft:
            return self._of("loss", list(training.losses), self._job.sft.max_steps)
        # The job may be starting again from a checkpoint, and that is no step's time.
        self._first.clear()
        return None

    def _of(self, measure: Measure, values: list[float | None], steps: int) -> JobProgress:
        now, step = time.monotonic(), len(values)
        if step < self._last.get(measure, 0):
            self._first.pop(measure, None)
        self._last[measure] = step
        since, first_step = self._first.setdefault(measure, (now, step))
        left = (now - since) / (step - first_step) * (steps - step) if step > first_step else None
        return JobProgress(
            measure=measure, step=step, steps=steps, value=values[-1], seconds_left=left
        )
