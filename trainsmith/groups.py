"""A finished step's episodes, in the groups within which their rewards are compared."""

from dataclasses import dataclass
from itertools import groupby

from trainsmith.episodes import StoredEpisode
from trainsmith.runs import Run


@dataclass(frozen=True)
class Member:
    episode: StoredEpisode
    turns: int
    reward: float


def rewarded_groups(run: Run, step: int) -> list[list[Member]]:
    """An episode that was lost to the infrastructure has no reward, and is in no group."""
    return [
        [
            Member(episode, result.turns, result.reward)
            for episode in members
            if (result := episode.result.read()).reward is not None
        ]
        for _, members in groupby(run.step(step), lambda episode: episode.assignment.group)
    ]
