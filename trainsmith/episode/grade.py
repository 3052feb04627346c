"""Stop 5 of an episode: turn what it stored into its outcome and reward."""

from collections.abc import Mapping
from dataclasses import asdict

from trainsmith.config import RunConfig
from trainsmith.episode.baselines import record_any_baselines, record_baselines
from trainsmith.episode.integrity import integrity_notes
from trainsmith.episode.rounds import used_by
from trainsmith.episode.trained_models import drop_round_weights
from trainsmith.reward import RewardTerms, episode_reward
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.types import Outcome, Training


def grade_episode(run: Run, episode: StoredEpisode) -> EpisodeResult:
    """Compute the episode's result and store it, unless one is stored already."""
    record_baselines(episode)
    if episode.assignment.rounds > 1:
        # First, since nothing comes back to an episode that has a result.
        drop_round_weights(run, episode)
    return episode.result.commit(grade(episode))


def grade_lost(episode: StoredEpisode, cause: str) -> None:
    """Store the result of an episode that the infrastructure has failed, unless it has one."""
    record_any_baselines(episode)
    episode.result.commit(grade(episode, infra_failure=cause))


def grade(episode: StoredEpisode, infra_failure: str | None = None) -> EpisodeResult:
    """Compute an episode's result from its stored turns, training and score."""
    assignment, turns = episode.assignment, episode.turns()
    config = assignment.config
    opening = episode.prompt.find()
    baselines = opening.baselines if opening else {}
    verdicts = [turn.verdict for turn in turns if turn.verdict]
    best = episode.best_round(turns)
    base_model = best.job.base_model if best else verdicts[-1].base_model if verdicts else None
    # Further rounds are no failed attempts.
    attempts = sum(not verdict.valid for verdict in verdicts) + bool(best)
    outcome: Outcome
    cause, post, notes = None, None, []
    if infra_failure is not None:
        outcome, cause, terms = "infra_failed", infra_failure, RewardTerms()
    elif not verdicts:
        outcome, terms = "no_submission", episode_reward(config.reward, "no_submission")
        cause = "out of turns" if len(turns) == config.agent.max_turns else "out of context"
    elif not best:
        outcome, terms = "invalid", episode_reward(config.reward, "invalid")
        cause = str(verdicts[-1].problems[0])
    else:
        training = best.training.read()
        outcome, cause = training.outcome, training.cause
        if training.fault is None:
            post = (score := episode.score.read()).score
            overlap = max(played.training.read().overlap or 0 for played in best.lineage())
            training = training.model_copy(update={"overlap": overlap})
            notes = integrity_notes(training, baselines[best.job.base_model], post, score.items)
        used = used_by(episode, len(episode.rounds(turns)))
        used = used.model_copy(update={"fault": training.fault})
        terms = job_reward(config, used, post, baselines, attempts)
    return EpisodeResult(
        id=assignment.id,
        step=assignment.step,
        family=assignment.family,
        variant=assignment.variant,
        outcome=outcome,
        cause=cause,
        attempts=attempts,
        turns=len(turns),
        base_model=base_model,
        pre=baselines.get(base_model or ""),
        best_pre=max(baselines.values(), default=None),
        post=post,
        entrant=assignment.entrant,
        integrity=notes,
        revision=episode.rerun,
        policy_version=None if assignment.entrant else assignment.policy_version,
        best_round=best.number + 1 if best and post is not None and assignment.rounds > 1 else None,
        **asdict(terms),
    )


def job_reward(
    config: RunConfig,
    training: Training,
    post: float | None,
    baselines: Mapping[str, float],
    attempts: int,
) -> RewardTerms:
    """Compute the reward of a job that passed the probe."""
    limits = config.job
    if config.reward.speed_in == "seconds" and limits.max_seconds:
        used = training.seconds / limits.max_seconds
    else:
        used = training.sampled_tokens / limits.max_sampled_tokens
        used += training.trained_tokens / limits.trained_tokens
    return episode_reward(
        config.reward,
        training.outcome,
        attempts=attempts,
        post=post,
        best_pre=max(baselines.values()),
        budget_used=used,
    )
