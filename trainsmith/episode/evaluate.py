"""Stop 4 of an episode: score the trained model on the pod that trained it.

With one round, that is the hidden eval. With several, each round's model is scored on the dev
items, and only the best of them takes the hidden eval, at the end.
"""

import structlog

from trainsmith.compute import connect
from trainsmith.config import SFT
from trainsmith.engine import GenerateRequest
from trainsmith.episode.breakdown import break_down
from trainsmith.episode.eval_sets import (
    FRESH,
    EvalSet,
    dev_edition,
    dev_set_of,
    eval_set_for,
    eval_set_of,
)
from trainsmith.episode.train import discard_job, discard_leftovers, discard_round
from trainsmith.episode.trained_models import could_win, keep_weights, send_weights
from trainsmith.episode.untrained import Answer, measure_untrained
from trainsmith.errors import Interrupt, UsageError
from trainsmith.jobs.sft_job import unread_rows
from trainsmith.models.sequences import Completion
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode, StoredRound, upload_id
from trainsmith.runs.messages import BaselineRef, Lease
from trainsmith.runs.records import DevResult, TrainedModel
from trainsmith.runs.run import Run
from trainsmith.types import Score

log = structlog.get_logger()


def score_job(run: Run, played: StoredRound, lease: Lease, interrupt: Interrupt) -> None:
    """Score the job's model, store the score, and delete the weights from the pod."""
    if played.is_finished():
        discard_leftovers(run, played, lease, interrupt)
        return
    log.info("eval_started")
    job = played.job_id(run.uid)
    with connect(run.store, lease, interrupt) as runner:
        score = _score_on_dev if played.episode.assignment.rounds > 1 else _score_on_hidden
        score(run, played, runner, job, interrupt)
        discard_round(runner, played, job)


def close_rounds(run: Run, episode: StoredEpisode) -> bool:
    """Once the agent has stopped, return whether its best model has yet to be scored on a pod."""
    best = episode.best_round()
    if episode.score.find() or not (dev := best and best.dev.find()):
        return False
    if _is_scored_on_dev(episode) and not _is_to_be_kept(run, episode, dev.score):
        episode.score.commit(dev.score)
        return False
    return True


def score_best(run: Run, episode: StoredEpisode, lease: Lease, interrupt: Interrupt) -> None:
    """Send the model that is best on dev to a pod, and score it."""
    if not (best := episode.best_round()) or not (dev := best.dev.find()):
        raise UsageError(f"{episode.assignment.id} has no model of a round to score")
    job = upload_id(best.job_id(run.uid))
    with connect(run.store, lease, interrupt) as runner:
        if episode.score.find() is None:
            send_weights(run.store, dev, runner, job)
            _score_on_hidden(run, best, runner, job, interrupt)
        discard_job(runner, job)


def score_baseline(run: Run, baseline: BaselineRef, lease: Lease, interrupt: Interrupt) -> None:
    """Score an untrained model on a pod, unless its score is stored already."""
    eval_set = eval_set_for(run.config, baseline.family, baseline.variant, baseline.edition)
    if eval_set.baseline(run.store, baseline.model).find() is None:
        with connect(run.store, lease, interrupt) as runner:
            measure_untrained(run.store, eval_set, baseline.model, _asking(runner, interrupt))


def _score_on_dev(
    run: Run, played: StoredRound, runner: RunnerClient, job: str, interrupt: Interrupt
) -> None:
    """The weights go to the store, since the pod is given back while the agent thinks."""
    dev_set = dev_set_of(played.episode.assignment)
    score = _evaluate(dev_set, runner, played.job.base_model, job, interrupt)
    weights = keep_weights(run.store, played.episode, runner.weight_parts(job), interrupt)
    breakdown = break_down(dev_set, score)
    played.dev.commit(
        DevResult(**dict(weights), score=score.without_replies(), breakdown=breakdown)
    )


def _score_on_hidden(
    run: Run, played: StoredRound, runner: RunnerClient, job: str, interrupt: Interrupt
) -> None:
    episode, dev = played.episode, played.dev.find()
    if dev and _is_scored_on_dev(episode):
        score = dev.score
    else:
        eval_set = eval_set_of(episode.assignment)
        score = _evaluate(eval_set, runner, played.job.base_model, job, interrupt)
    # Before the score is stored, since no retry comes back for the weights after that.
    if _is_to_be_kept(run, episode, score):
        _keep_model(run, played, score, runner, job, interrupt)
    episode.score.commit(score.without_replies())


def _is_scored_on_dev(episode: StoredEpisode) -> bool:
    return dev_edition(episode.assignment) == episode.assignment.edition


def _is_to_be_kept(run: Run, episode: StoredEpisode, score: Score) -> bool:
    return run.config.study.kind == "teach" and not episode.rerun and could_win(run, score)


def _keep_model(
    run: Run,
    played: StoredRound,
    score: Score,
    runner: RunnerClient,
    job: str,
    interrupt: Interrupt,
) -> None:
    """For `teach`: score the model on the items that are quoted, and have it in the store."""
    episode, base_model = played.episode, played.job.base_model
    own, training = episode.assignment, played.training.read()
    fresh = eval_set_for(run.config, own.family, own.variant, FRESH)
    after = score if own.edition == FRESH else _evaluate(fresh, runner, base_model, job, interrupt)
    weights = played.dev.find() or keep_weights(
        run.store, episode, runner.weight_parts(job), interrupt
    )
    episode.trained_model.write(
        TrainedModel(
            folder=weights.folder,
            sha256=weights.sha256,
            fresh=after.without_replies(),
            untrained={},
            source=fresh.source,
            sampling=fresh.settings(base_model),
            breakdown=break_down(fresh, after),
            unread_rows=unread_rows(fresh.task, training) if own.entrant == SFT else 0,
        )
    )


def _evaluate(
    eval_set: EvalSet, runner: RunnerClient, model: str, job: str, interrupt: Interrupt
) -> Score:
    return eval_set.score(model, job, _asking(runner, interrupt))


def _asking(runner: RunnerClient, interrupt: Interrupt) -> Answer:
    def answer(request: GenerateRequest) -> list[Completion]:
        interrupt()
        return runner.generate(request)

    return answer
