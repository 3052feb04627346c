"""What is done on a leased pod. Each function first looks for its result in the store."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from trainsmith.compute import connect
from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.episodes import StoredEpisode
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.exams import FRESH, Exam, exam_for, exam_of
from trainsmith.integrity import with_overlap
from trainsmith.records import Marker, Pupil, Score, Training
from trainsmith.references import BaselineRef, Lease
from trainsmith.runner.client import RunnerClient
from trainsmith.runs import Run
from trainsmith.sequences import Completion
from trainsmith.study.pupils import could_win, keep_weights
from trainsmith.twins import is_finished, take_twins_result
from trainsmith.twins import job_id as job_id

log = structlog.get_logger()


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
    request = TrainRequest.of(run.config, files, episode.assignment.training_seed)
    with connect(run.store, lease, interrupt) as runner:
        episode.training_began.commit(Marker(job=job))
        try:
            training = runner.train(job, request, report, interrupt)
        except Withdrawn:
            # If only this worker is stopping, the job goes on, and the next attaches to it.
            with suppress(PodLost):
                _discard(runner, job)
            raise
        # Replaced, not committed: if lost weights were trained again, this describes the new ones.
        episode.training.write(with_overlap(training, exam_of(episode.assignment).items))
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
            fresh = exam_for(run.config, assignment.family, assignment.variant, FRESH)
            before = fresh.baselines(run.store)
            after = _sit(fresh, runner, base_model, job, interrupt)
            folder, sha256 = keep_weights(run.store, episode, runner.weight_parts(job), interrupt)
            episode.pupil.write(Pupil(folder=folder, sha256=sha256, fresh=after, untrained=before))
        episode.score.commit(score)
        _discard(runner, job)


def score_baseline(run: Run, baseline: BaselineRef, lease: Lease, interrupt: Interrupt) -> None:
    exam = exam_for(run.config, baseline.family, baseline.variant, baseline.edition)
    slot = exam.baseline(run.store, baseline.model)
    if slot.find() is None:
        with connect(run.store, lease, interrupt) as runner:
            slot.commit(_sit(exam, runner, baseline.model, None, interrupt))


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
