"""What each kind of run has found so far, as JSON-ready values. They come from the store alone."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from trainsmith.config import RunConfig
from trainsmith.episode.breakdown import interval
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.trained_models import attempts, winner
from trainsmith.loop.baselines import every_task
from trainsmith.results.study.comparison import MEASURES, Column, Estimates, all_differences, means
from trainsmith.results.study.comparison import differences as paired
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged
from trainsmith.store import Store
from trainsmith.tasks.loading import load_family

TREND_STEPS = 5

Json = dict[str, Any]


def findings(run: Run) -> Json:
    """The findings of any kind of run."""
    match run.config.study.kind:
        case "eval":
            return comparison(run)
        case "teach":
            return teach_findings(run)
        case "baseline":
            kept = run.calibration.find()
            return kept.found if kept else untrained_scores(run.store, run.config)
    return {"trend": trend(run), "held_out": held_out_checks(run), "sft": sft_comparison(run)}


def sft_comparison(run: Run) -> list[Json]:
    """On each data task, what the `sft` job earned, beside the agent's mean in its last steps."""
    done = run.steps_done
    references = _finished([episode.result.find() for episode in run.references()])
    steps = range(max(0, done - TREND_STEPS), done) if references else ()
    latest = [result for step in steps for result in run.results(step)]
    return [
        {
            **reference.model_dump(include={"id", "family", "outcome", "reward", "post"}),
            "agent_reward": mean(r.reward for r in latest if r.family == reference.family),
            "agent_post": mean(r.post for r in latest if r.family == reference.family),
        }
        for reference in references
    ]


def trend(run: Run) -> Json | None:
    """The first steps beside the last, once there are enough for the two not to overlap."""
    done = run.steps_done
    if done < 2 * TREND_STEPS:
        return None

    def window(start: int) -> Json:
        results = [r for step in range(start, start + TREND_STEPS) for r in run.results(step)]
        figures = {name: mean(map(measure, results)) for name, measure in MEASURES.items()}
        return {"from_step": start, "unchanged": unchanged(run.config.reward, results), **figures}

    return {"steps": TREND_STEPS, "first": window(0), "last": window(done - TREND_STEPS)}


def held_out_checks(run: Run) -> list[Json]:
    """Each check that has begun, and its gain over the first on the same tasks and seeds."""
    every = run.config.held_out.every
    steps = range(0, run.steps_done + 1, every) if every else ()
    columns = {step: [episode.result.find() for episode in run.held_out(step)] for step in steps}
    columns = {step: column for step, column in columns.items() if any(column)}
    first = min(columns, default=0)
    return [
        {
            "step": step,
            "means": _plain(means(column)),
            "unchanged": unchanged(run.config.reward, _finished(column)),
            "gain": _plain(paired(column, columns[first])) if step != first else None,
        }
        for step, column in columns.items()
    ]


def comparison(run: Run) -> Json:
    """An `eval`'s findings: each entrant's means and the paired differences, also by family."""
    episodes, entrants = attempts(run), run.config.study.entrants
    results = [episode.result.find() for episode in episodes]
    columns = {name: results[place :: len(entrants)] for place, name in enumerate(entrants)}
    families = [episode.assignment.family for episode in episodes[:: len(entrants)]]

    def within(family: str) -> dict[str, Column]:
        rows = [row for row, name in enumerate(families) if name == family]
        return {name: [column[row] for row in rows] for name, column in columns.items()}

    return {
        "tasks": len(families),
        "lost": sum(result.reward is None for result in _finished(results)),
        **_compared(dict(columns)),
        "families": {family: _compared(within(family)) for family in dict.fromkeys(families)},
    }


def teach_findings(run: Run) -> Json:
    """A `teach`'s findings: its attempts and, once it has finished, the best one's scores."""
    config, best = run.config, winner(run)
    family, variant = config.tasks.families[0], config.study.variant
    fields = {"id", "outcome", "cause", "base_model", "post", "best_pre", "best_round"}
    results = _finished([episode.result.find() for episode in attempts(run)])
    found: Json = {
        "family": family,
        "variant": variant,
        "attempts": [result.model_dump(include=fields) for result in results],
        "best": None,
        "wrong": [],
    }
    if best and run.steps_done == config.steps and (played := best.best_round()):
        trained = best.trained_model.read()
        found["best"] = {
            "id": best.assignment.id,
            "base_model": played.job.base_model,
            "round": played.number + 1,
            "chosen_on": best.score.read().score,
            "fresh": trained.fresh.score,
            "fresh_items": trained.fresh.items,
            "fresh_source": trained.source,
            "fresh_interval": list(interval(trained.fresh.score, trained.fresh.items)),
            "fresh_untrained": trained.untrained,
            "better": trained.fresh.score > max(trained.untrained.values()),
            **trained.breakdown.model_dump(exclude={"wrong"}),
            "long_rows": played.training.read().long_rows,
            "unread_rows": trained.unread_rows,
        }
        found["wrong"] = [reply.model_dump() for reply in trained.breakdown.wrong]
    return found


def untrained_scores(store: Store, config: RunConfig) -> Json:
    """A `baseline`'s findings: the untrained models' scores on each family.

    `best` is the mean over a family's tasks of the best model's score on each.
    """
    tasks: dict[str, list[Json]] = {}
    for family, variant in every_task(config):
        eval_set = eval_set_for(config, family, variant)
        found = {model: eval_set.baseline(store, model).find() for model in config.job.base_models}
        scores = {model: score.score for model, score in found.items() if score}
        if len(scores) == len(found):
            row = {"variant": variant, "items": len(eval_set.items), "scores": scores}
            tasks.setdefault(family, []).append(row)
    families = {
        family: {
            "scores": {m: mean(row["scores"][m] for row in rows) for m in config.job.base_models},
            "best": mean(max(row["scores"].values()) for row in rows),
            "aim": load_family(family).aim if config.tasks.level == "full" else None,
            "tasks": rows,
        }
        for family, rows in tasks.items()
    }
    return {"level": config.tasks.level, "families": families}


def _compared(columns: dict[str, Column]) -> Json:
    return {
        "entrants": {name: _plain(means(column)) for name, column in columns.items()},
        "differences": [
            {"first": first, "second": second, **_plain(found)}
            for (first, second), found in all_differences(columns).items()
        ],
    }


def _finished(column: Sequence[EpisodeResult | None]) -> list[EpisodeResult]:
    return [result for result in column if result]


def _plain(estimates: Estimates) -> Json:
    return {name: asdict(each) for name, each in estimates.items()}
