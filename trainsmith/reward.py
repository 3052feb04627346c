"""The agent's reward, as pure functions. docs/concepts.md explains the choices.

To add a term, say `brevity`:

1. `config.py`: add `brevity_weight` to `RewardConfig`. Its default must be 0, or a run that is
   resumed would change its reward. List the key in `loop/authority.py`, which says who may set it.
2. Here: add the field to `RewardTerms`, and compute and weigh it in `episode_reward`. If it needs a
   new input, pass that from `job_reward` in `episode/grade.py` and from `unchanged_reward`.
3. `runs/records.py`: add the field to `EpisodeResult`, with a default so that old runs open.
4. Describe it in docs/concepts.md, and run `make docs`.

Grading stores every field of `RewardTerms`, and the report, the trackers and the transcript show
all of `TERMS`. What `eval` compares is listed in `results/study/comparison.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import fmean

from trainsmith.config import RewardConfig
from trainsmith.types import Outcome


@dataclass(frozen=True)
class RewardTerms:
    """Each term before its weight, and their weighted sum. All are None if the host failed."""

    validation: float | None = None
    quality: float | None = None
    speed: float | None = None
    reward: float | None = None


# The weight of each is the setting `reward.<term>_weight`.
TERMS = tuple(field.name for field in fields(RewardTerms) if field.name != "reward")


def uplift_term(post: float, best: float) -> float:
    """Rescale a trained model's score: 0 at zero, 0.5 at the best untrained score, 1 if perfect."""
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
    """The reward of one episode, with its terms.

    `post` is the trained model's score, `best_pre` the best untrained one, and `budget_used` the
    share of its limit that the job's training took.
    """
    if outcome == "infra_failed":
        return RewardTerms()
    if outcome == "no_submission":
        return RewardTerms(**dict.fromkeys(TERMS, 0.0), reward=config.no_submission)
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
    return RewardTerms(validation=validation, quality=quality, speed=speed, reward=reward)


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
