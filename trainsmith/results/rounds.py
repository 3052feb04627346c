"""An episode's rounds side by side: what each changed in the job, and how it scored on dev."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from trainsmith.episode.breakdown import interval
from trainsmith.runs.episodes import StoredEpisode, StoredRound, Turn
from trainsmith.sandbox.folders import INSTRUCTIONS
from trainsmith.types import JobFiles
from trainsmith.utils.words import count, cut, number

_MOST_LINES_SHOWN, _LONGEST_LINE = 20, 120
# Matching lines takes quadratic time, and a file of rows may have thousands that are alike.
_MOST_LINES_MATCHED = 2000


@dataclass(frozen=True)
class RoundView:
    """One round in words: a `title` with its dev score, and its `change` to the job before."""

    title: str
    change: str


def round_views(episode: StoredEpisode, turns: list[Turn]) -> list[RoundView]:
    """Describe each round, if the episode could play several."""
    rounds = episode.rounds(turns) if episode.assignment.rounds > 1 else []
    befores = [{}, *(played.job.files for played in rounds)]
    return [
        RoundView(_title(played), "\n".join(_changes(before, played.job.files)))
        for played, before in zip(rounds, befores, strict=False)
    ]


def _title(played: StoredRound) -> str:
    start = played.job.start
    name = f"round {played.number + 1}" + ("" if start is None else f", from round {start + 1}")
    if dev := played.dev.find():
        low, high = interval(dev.score.score, dev.score.items)
        return f"{name}: dev score {number(dev.score.score)} ({number(low)} to {number(high)})"
    fault = (training := played.training.find()) and training.fault
    return f"{name}: {'failed in training' if fault else 'not finished'}"


def _changes(before: JobFiles, after: JobFiles) -> Iterator[str]:
    for name in sorted(after.keys() - {INSTRUCTIONS}):
        if (old := before.get(name)) == after[name]:
            continue
        was, now = (old or "").splitlines(), after[name].splitlines()
        yield f"{'New' if old is None else 'Changed'}: {name}, {count(len(now), 'line')}"
        if max(len(was), len(now)) <= _MOST_LINES_MATCHED:
            diff = islice(difflib.unified_diff(was, now, n=0), 2, None)
            lines = [cut(line, _LONGEST_LINE) for line in diff if not line.startswith("@@")]
            yield from (f"  {line}" for line in lines[:_MOST_LINES_SHOWN])
            if (more := len(lines) - _MOST_LINES_SHOWN) > 0:
                yield f"  and {count(more, 'line')} more"
