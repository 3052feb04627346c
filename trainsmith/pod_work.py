"""What is done on a leased pod. Each function first looks for its result in the store."""

from collections.abc import Callable
from contextlib import suppress

from trainsmith.compute import connect
from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.episodes import StoredEpisode
from trainsmith.errors import Cancelled, Interrupt, PodLost, Withdrawn
from trainsmith.exams import Exam, exam_for
from trainsmith.records import JobFiles, Marker, Score, Training
from trainsmith.references import BaselineRef, Lease
from trainsmith.runner.client import RunnerClient
from trainsmith.runs import Run
from trainsmith.seeds import digest
from trainsmith.sequences import Completion


def job_id(run: Run, episode: StoredEpisode, files: JobFiles) -> str:
    return digest(run.uid, episode.assignment.id, files)


def train_job(
    run: Run,
    episode: StoredEpisode,
    lease: Lease,
    report: Callable[[Training], None],
    interrupt: Interrupt,
) -> bool:
    """Whether there are now weights on the pod to score."""
    stored = episode.training.find()
    if stored and (stored.fault or episode.score.find()):
        return False
    files, _ = episode.accepted_job()
    job = job_id(run, episode, files)
    request = TrainRequest.of(run.config, files, episode.assignment.training_seed)
    with connect(run.store, lease, interrupt) as runner:
        episode.training_began.commit(Marker())
        try:
            training = runner.train(job, request, report, interrupt)
        except Withdrawn:
            # If only this worker is stopping, the job goes on, and the next attaches to it.
            _discard(runner, job)
            raise
        # Replaced, not committed: if lost weights were trained again, this describes the new ones.
        episode.training.write(training)
        if training.fault:
            _discard(runner, job)
    return training.fault is None


def score_job(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    if episode.score.find():
        return
    files, base_model = episode.accepted_job()
    job, assignment = job_id(run, episode, files), episode.assignment
    exam = exam_for(run.config, assignment.family, assignment.variant)
    with connect(run.store, lease, interrupt) as runner:
        episode.score.commit(_sit(exam, runner, base_model, job, interrupt))
        _discard(runner, job)


def score_baseline(run: Run, baseline: BaselineRef, lease: Lease, interrupt: Interrupt) -> None:
    exam = exam_for(run.config, baseline.family, baseline.variant)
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


def _discard(runner: RunnerClient, job: str) -> None:
    # Nothing on the pod is needed any more, so losing it now costs nothing.
    with suppress(PodLost, Cancelled):
        runner.discard(job)
