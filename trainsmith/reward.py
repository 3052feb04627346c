"""The agent's reward, as pure functions. docs/reward.md explains the choices."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from trainsmith.config import RewardConfig
from trainsmith.types import Outcome


@dataclass(frozen=True)
class RewardTerms:
    validation: float | None = None
    quality: float | None = None
    speed: float | None = None
    reward: float | None = None


def uplift_term(post: float, best: float) -> float:
    """0.5 at the best untrained score, 1 at a perfect score and 0 at zero."""
    if post == best:
        return 0.5
    return 0.5 + 0.5 * (post - best) / (1 - best if post > best else best)


def episode_reward(
    config: RewardConfig,
    outcome: Outcome,
    *,
    attempts: int = 0,
    post: float | None = None,
    best_pre: float | None = None,
    budget_used: float = 0.0,
) -> RewardTerms:
    """`budget_used` is the share of its limit that the job's training took."""
    if outcome == "infra_failed":
        return RewardTerms()
    if outcome == "no_submission":
        return RewardTerms(0.0, 0.0, 0.0, config.no_submission)
    validation = quality = speed = 0.0
    if outcome != "invalid":
        if attempts < 1:
            raise ValueError("a job that passed the probe took at least one attempt")
        validation = config.attempt_decay ** (attempts - 1)
    if outcome == "trained":
        if post is None or best_pre is None:
            raise ValueError("a trained episode needs both of its scores")
        quality = config.post_weight * post + config.uplift_weight * uplift_term(post, best_pre)
        speed = max(0.0, 1 - budget_used)
    reward = (
        config.validation_weight * validation
        + config.quality_weight * quality
        + config.speed_weight * speed
    )
    return RewardTerms(validation, quality, speed, reward)


def advantages(rewards: Sequence[float]) -> list[float]:
    """Each reward less its group's mean. As in prime-rl and Tinker, not divided by the spread."""
    # A tied group must give exact zeros, which subtracting a rounded mean might not.
    if len(set(rewards)) <= 1:
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    return [reward - mean for reward in rewards]


def unchanged_reward(config: RewardConfig, best_pre: float) -> float:
    """The bar to beat: a valid job on the best base model that changes nothing, at no cost."""
    terms = episode_reward(config, "trained", attempts=1, post=best_pre, best_pre=best_pre)
    return terms.reward or 0.0
