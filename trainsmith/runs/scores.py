"""Means over results, in which a missing score counts for nothing."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from trainsmith.config import RewardConfig
from trainsmith.reward import unchanged_reward
from trainsmith.runs.records import EpisodeResult


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, if there are any."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def unchanged(config: RewardConfig, results: Sequence[EpisodeResult]) -> float | None:
    """Return the most that jobs which changed nothing would have earned on the same tasks."""
    scores = [r.best_pre for r in results if r.reward is not None and r.best_pre is not None]
    return mean(unchanged_reward(config, score) for score in scores)


def chose_best_base(result: EpisodeResult) -> float | None:
    """Return 1 if the episode chose the best base model, 0 if not, and None if it was lost."""
    return None if result.reward is None else float(result.pre == result.best_pre)
