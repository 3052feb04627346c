"""What the charts and the trackers show of a set of episodes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from trainsmith.config import RewardConfig
from trainsmith.results.study.comparison import MEASURES, estimate
from trainsmith.results.study.findings import Json
from trainsmith.reward import TERMS
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.scores import mean, unchanged

_PROBLEM = re.compile(r"(?:^|: )([a-z_]+): ")


def figures(config: RewardConfig, results: Sequence[EpisodeResult]) -> Json:
    """The means, base models and failures of some episodes.

    An estimate is `[mean, low, high]`. The terms are over the same episodes as the reward.
    """
    measures = ("reward", "validity", "post", "best_base")
    means = {name: _estimate(map(MEASURES[name], results)) for name in measures}
    means |= {term: _estimate(getattr(result, term) for result in results) for term in TERMS}
    rewarded = [result for result in results if result.reward is not None]
    chosen = Counter(result.base_model or "none" for result in rewarded)

    def of_family(family: str) -> Json:
        own = [result for result in results if result.family == family]
        untrained = mean(result.best_pre for result in own)
        return {"post": _estimate(result.post for result in own), "untrained": untrained}

    return {
        "means": means,
        "unchanged": unchanged(config, results),
        "families": {name: of_family(name) for name in sorted({r.family for r in results})},
        "models": {model: times / len(rewarded) for model, times in sorted(chosen.items())},
        "failures": Counter(failure(result) for result in results if result.outcome != "trained"),
    }


def failure(result: EpisodeResult) -> str:
    """The kind of an episode's failure, without the details that differ between episodes."""
    if result.outcome == "infra_failed":
        return result.outcome
    named = _PROBLEM.search(result.cause or "")
    return f"{result.outcome}: {named[1] if named else result.cause}"


def _estimate(values: Iterable[float | None]) -> list[float | None]:
    found = estimate([value for value in values if value is not None])
    return [found.mean, found.low, found.high]
