"""One run in a few lines: how it went, and what went wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence

from trainsmith.billing.spend import spend
from trainsmith.results.report.figures import failure
from trainsmith.results.report.steps import StepPart
from trainsmith.results.study.findings import TREND_STEPS, Json, sft_comparison
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged
from trainsmith.utils.words import count

_MOST_CAUSES = 8


def summarize(run: Run, parts: Sequence[StepPart]) -> Json:
    """A run's state, first and last rewards, spend and problems, for the head of the page."""
    closed = [part for part in parts if part.public["train"]]
    results = [result for part in closed for result in part.results]
    window = max(1, min(TREND_STEPS, len(closed) // 2))
    first, last = (
        [r for p in end for r in p.results] for end in (closed[:window], closed[-window:])
    )
    config = run.config
    return {
        "state": run.state,
        "warning": run.sandbox_warning,
        "kind": config.study.kind,
        "agent": config.agent.model,
        "preset": config.preset,
        "steps": config.steps,
        "steps_done": run.steps_done,
        "steps_shown": len(closed),
        "window": window,
        "first": mean(result.reward for result in first),
        "last": mean(result.reward for result in last),
        "unchanged": unchanged(config.reward, last),
        "sft": mean(each["reward"] for each in sft_comparison(run)),
        "spent_usd": spend(run).total,
        "cap_usd": config.budget.usd,
        "episodes": len(results),
        "causes": _causes(results),
        "troubles": list(_problems(run, closed, results)),
    }


def _causes(results: Sequence[EpisodeResult]) -> list[Json]:
    failed = [result for result in results if result.outcome != "trained"]
    latest = {failure(result): result for result in failed}
    return [
        {"name": name, "count": times, "id": latest[name].id, "words": latest[name].cause}
        for name, times in Counter(map(failure, failed)).most_common(_MOST_CAUSES)
    ]


def _problems(
    run: Run, closed: Sequence[StepPart], results: Sequence[EpisodeResult]
) -> Iterator[str]:
    if warning := run.sandbox_warning:
        yield warning
    if (status := run.current_status()).error:
        yield f"It is {status.state}: {status.error}"
    if boot := run.boot_failure.find():
        yield f"The last pod that did not start: {boot.cause}"
    outcomes = Counter(result.outcome for result in results)
    if failed := [f"{times} {name}" for name, times in outcomes.most_common() if name != "trained"]:
        yield f"Of {count(len(results), 'episode')}: {', '.join(failed)}."
    updates = [part.public["update"] for part in closed if part.public["update"]]
    groups = sum(update["groups"] for update in updates)
    for kind, why in (
        ("tied", "their rewards were tied"),
        ("short", "too many episodes were lost"),
    ):
        if run.config.agent.train and (idle := sum(each[f"{kind}_groups"] for each in updates)):
            yield f"{idle} of {count(groups, 'group')} gave no gradient, as {why}."
    notes = Counter(note.cause for result in results for note in result.integrity)
    if notes:
        yield f"Integrity notes: {', '.join(f'{n} {name}' for name, n in notes.most_common())}."
