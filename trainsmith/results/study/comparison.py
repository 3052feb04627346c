"""Means and paired differences, with 95% intervals from Student's t."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import fmean, stdev

from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.scores import chose_best_base

Measure = Callable[[EpisodeResult], float | None]
# One entrant's results by task. None is an episode that is not finished.
Column = Sequence[EpisodeResult | None]


def _valid(result: EpisodeResult) -> float | None:
    return None if result.reward is None else float(result.outcome in {"trained", "job_failed"})


# Quality counts valid jobs alone, so that a gain in validity cannot pass for one in quality.
MEASURES: dict[str, Measure] = {
    "reward": lambda result: result.reward,
    "validity": _valid,
    "quality": lambda result: result.quality if _valid(result) else None,
    "post": lambda result: result.post,
    "best_base": chose_best_base,
}


@dataclass(frozen=True)
class Estimate:
    """The mean of `n` values, and its 95% interval if at least two of them differ."""

    n: int
    mean: float | None
    low: float | None = None
    high: float | None = None


Estimates = dict[str, Estimate]


def estimate(values: Sequence[float]) -> Estimate:
    """The mean of `values`, with its interval."""
    if len(values) < 2:
        return Estimate(len(values), values[0] if values else None)
    centre = fmean(values)
    # An interval with no width would claim a certainty that equal values do not give.
    if max(values) - min(values) < 1e-12:
        return Estimate(len(values), centre)
    margin = _critical_t(len(values) - 1) * stdev(values) / len(values) ** 0.5
    return Estimate(len(values), centre, centre - margin, centre + margin)


def means(column: Column) -> Estimates:
    """An estimate of each measure over one entrant's finished episodes."""
    return {
        name: estimate([value for value in _values(column, measure) if value is not None])
        for name, measure in MEASURES.items()
    }


def differences(first: Column, second: Column) -> Estimates:
    """`first` less `second`, over the tasks on which both have the measure."""

    def paired(measure: Measure) -> list[float]:
        pairs = zip(_values(first, measure), _values(second, measure), strict=True)
        return [one - other for one, other in pairs if one is not None and other is not None]

    return {name: estimate(paired(measure)) for name, measure in MEASURES.items()}


def all_differences(columns: dict[str, Column]) -> dict[tuple[str, str], Estimates]:
    """The paired differences of every two entrants."""
    return {(a, b): differences(columns[a], columns[b]) for a, b in combinations(columns, 2)}


def _values(column: Column, measure: Measure) -> list[float | None]:
    return [measure(result) if result else None for result in column]


@cache
def _critical_t(freedom: int) -> float:
    """The point that Student's t passes, on either side, 5% of the time."""
    import mpmath

    def excess(t: float) -> float:
        tails = mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)
        return float(tails) - 0.05

    return float(mpmath.findroot(excess, (1.9, 13), solver="bisect", tol=1e-12, verify=False))
