"""A run's results in words and tables, always beside those of a job that changes nothing."""

from collections import Counter
from collections.abc import Iterable

from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.runs.scores import chose_best_base, mean, unchanged
from trainsmith_cli.text import number, table

_LEGEND = (
    "reward: the mean. unchanged: the most that a valid job earns by changing nothing.\n"
    "best_pre, post: the hidden score of the best untrained model, and of the trained ones.\n"
    "best_base: the share of episodes that chose the base model with the best untrained score."
)


def outcomes(results: Iterable[EpisodeResult]) -> str:
    tally = Counter(result.outcome for result in results)
    return ", ".join(f"{amount} {outcome}" for outcome, amount in tally.most_common())


def steps_table(run: Run) -> str:
    rows = [
        [
            step,
            number(mean(result.reward for result in results)),
            number(unchanged(run.config.reward, results)),
            number(mean(result.best_pre for result in results if result.post is not None)),
            number(mean(result.post for result in results)),
            number(mean(map(chose_best_base, results))),
            sum(result.attempts > 1 for result in results),
            outcomes(results),
        ]
        for step in range(run.steps_done)
        if (results := run.results(step))
    ]
    header: tuple[str, ...] = ("step", "reward", "unchanged", "best_pre", "post", "best_base")
    header += ("resubmitted", "outcomes")
    return f"{table(header, rows)}\n{_LEGEND}" if rows else "No step has finished yet."
