"""What is done on a leased pod. Each function first looks for its result in the store."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from trainsmith.compute import connect
from trainsmith.config import SFT
from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.episode.progress import JobClock
from trainsmith.episodes import StoredEpisode
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.exams import FRESH, Exam, exam_for, exam_of
from trainsmith.integrity import with_overlap
from trainsmith.job import CONFIG
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.sft_job import unread_rows
from trainsmith.jobs.task_files import with_task_files
from trainsmith.records import JobFiles, Marker, Pupil, Score, Training
from trainsmith.references import BaselineRef, Lease
from trainsmith.results.breakdown import break_down
from trainsmith.runner.client import RunnerClient
from trainsmith.runs import Run
from trainsmith.sequences import Completion
from trainsmith.study.pupils import could_win, keep_weights
from trainsmith.twins import is_finished, take_twins_result
from trainsmith.twins import job_id as job_id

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
    exam, show = exam_of(episode.assignment), _progress_writer(run, episode, files)
    files = with_task_files(files, exam.task, run.config.job)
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
        episode.training.write(with_overlap(training, exam.items, exam.task))
        if training.fault:
            _discard(runner, job)
    return training.fault is None


def score_job(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    if episode.score.find():
        _clear_away(run, episode, lease, interrupt)
        return
    log.info("eval_started")
    files, base_model = episode.accepted_job()
    job, assignment = job_id(run, episode, files), episode.assignment
    with connect(run.store, lease, interrupt) as runner:
        score = _sit(exam_of(assignment), runner, base_model, job, interrupt)
        # Before the score is stored, since no retry comes back for the weights after that.
        if run.config.study.kind == "teach" and not episode.revision and could_win(run, score):
            _keep_model(run, episode, runner, job, interrupt)
        episode.score.commit(score.without_replies())
        _discard(runner, job)


def score_baseline(run: Run, baseline: BaselineRef, lease: Lease, interrupt: Interrupt) -> None:
    exam = exam_for(run.config, baseline.family, baseline.variant, baseline.edition)
    slot = exam.baseline(run.store, baseline.model)
    if slot.find() is None:
        with connect(run.store, lease, interrupt) as runner:
            slot.commit(_sit(exam, runner, baseline.model, None, interrupt).without_replies())


def _keep_model(
    run: Run, episode: StoredEpisode, runner: RunnerClient, job: str, interrupt: Interrupt
) -> None:
    """For `teach`: scores it on the items that are quoted, and copies its weights to the store."""
    own, base_model = episode.assignment, episode.accepted_job()[1]
    fresh = exam_for(run.config, own.family, own.variant, FRESH)
    before, after = fresh.baselines(run.store), _sit(fresh, runner, base_model, job, interrupt)
    folder, sha256 = keep_weights(run.store, episode, runner.weight_parts(job), interrupt)
    training = episode.training.read()
    episode.pupil.write(
        Pupil(
            folder=folder,
            sha256=sha256,
            fresh=after.without_replies(),
            untrained=before,
            source=fresh.source,
            sampling=fresh.settings(base_model),
            breakdown=break_down(fresh, after),
            unread_rows=unread_rows(fresh.task, training) if own.entrant == SFT else 0,
        )
    )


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


def _sit(
    exam: Exam, runner: RunnerClient, model: str, job: str | None, interrupt: Interrupt
) -> Score:
    def answer(request: GenerateRequest) -> list[Completion]:
        interrupt()
        return runner.generate(request)

    return exam.score(model, job, answer)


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
