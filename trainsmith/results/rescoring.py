"""A run's stored episodes under other reward constants. Nothing is trained or written."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from trainsmith.config import RunConfig
from trainsmith.episode.grade import grade
from trainsmith.errors import UsageError
from trainsmith.reward import advantages
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.settings import resolve

# Sums in another order differ in their last bits.
_NOISE = 1e-12


@dataclass(frozen=True)
class Rescored:
    """An episode's result before and after rescoring.

    `turned` means that its advantage changed sign, so an update would push it the other way.
    """

    was: EpisodeResult
    now: EpisodeResult
    turned: bool


def with_reward(run: Run, settings: Mapping[str, Any]) -> RunConfig:
    """The run's config with other `reward.*` settings. Any other setting is refused."""
    config = resolve(settings, base=run.config)
    for key in settings:
        if not key.startswith("reward."):
            raise UsageError(f"{key}: only reward.* settings can change without training")
    return config


def rescore(run: Run, step: int, config: RunConfig) -> list[Rescored]:
    """Grade a step's finished episodes again under `config`. A lost one still has no reward."""
    found = []
    for _, members in groupby(run.step(step), lambda episode: episode.assignment.group):
        pairs = [
            (was, was if was.reward is None else grade(episode.under(config)))
            for episode in members
            if (was := episode.result.find())
        ]
        before, after = (_signs([pair[side] for pair in pairs]) for side in (0, 1))
        found += [Rescored(was, now, before[was.id] != after[was.id]) for was, now in pairs]
    return found


def _signs(group: list[EpisodeResult]) -> dict[str, int]:
    rewards = {result.id: result.reward for result in group if result.reward is not None}
    signs = ((each > _NOISE) - (each < -_NOISE) for each in advantages(list(rewards.values())))
    return {result.id: 0 for result in group} | dict(zip(rewards, signs, strict=True))
