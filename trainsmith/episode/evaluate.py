"""Stop 4 of an episode: score the trained model on its eval set, on the pod that trained it."""

import structlog

from trainsmith.compute import connect
from trainsmith.config import SFT
from trainsmith.engine import GenerateRequest
from trainsmith.episode.breakdown import break_down
from trainsmith.episode.eval_sets import FRESH, EvalSet, eval_set_for, eval_set_of
from trainsmith.episode.train import discard_job, discard_leftovers
from trainsmith.episode.trained_models import could_win, keep_weights
from trainsmith.errors import Interrupt
from trainsmith.jobs.sft_job import unread_rows
from trainsmith.models.sequences import Completion
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import BaselineRef, Lease
from trainsmith.runs.records import TrainedModel
from trainsmith.runs.run import Run
from trainsmith.types import Score

log = structlog.get_logger()


def score_job(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    """Score the job's model, store the score, and delete the weights from the pod."""
    if episode.score.find():
        discard_leftovers(run, episode, lease, interrupt)
        return
    log.info("eval_started")
    _, base_model = episode.accepted_job()
    job, assignment = episode.job_id(run.uid), episode.assignment
    with connect(run.store, lease, interrupt) as runner:
        score = _evaluate(eval_set_of(assignment), runner, base_model, job, interrupt)
        # Before the score is stored, since no retry comes back for the weights after that.
        if run.config.study.kind == "teach" and not episode.rerun and could_win(run, score):
            _keep_model(run, episode, runner, job, interrupt)
        episode.score.commit(score.without_replies())
        discard_job(runner, job)


def score_baseline(run: Run, baseline: BaselineRef, lease: Lease, interrupt: Interrupt) -> None:
    """Score an untrained model on a pod, unless its score is stored already."""
    eval_set = eval_set_for(run.config, baseline.family, baseline.variant, baseline.edition)
    slot = eval_set.baseline(run.store, baseline.model)
    if slot.find() is None:
        with connect(run.store, lease, interrupt) as runner:
            slot.commit(
                _evaluate(eval_set, runner, baseline.model, None, interrupt).without_replies()
            )


def _keep_model(
    run: Run, episode: StoredEpisode, runner: RunnerClient, job: str, interrupt: Interrupt
) -> None:
    """For `teach`: score the model on the items that are quoted, and copy it to the store."""
    own, base_model = episode.assignment, episode.accepted_job()[1]
    fresh = eval_set_for(run.config, own.family, own.variant, FRESH)
    before, after = fresh.baselines(run.store), _evaluate(fresh, runner, base_model, job, interrupt)
    folder, sha256 = keep_weights(run.store, episode, runner.weight_parts(job), interrupt)
    training = episode.training.read()
    episode.trained_model.write(
        TrainedModel(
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


def _evaluate(
    eval_set: EvalSet, runner: RunnerClient, model: str, job: str | None, interrupt: Interrupt
) -> Score:
    def answer(request: GenerateRequest) -> list[Completion]:
        interrupt()
        return runner.generate(request)

    return eval_set.score(model, job, answer)
