"""Which untrained scores a run needs."""

from collections.abc import Iterable

from trainsmith.config import RunConfig
from trainsmith.episode.eval_sets import FRESH, dev_edition, eval_set_for
from trainsmith.runs.messages import BaselineRef
from trainsmith.runs.planning import Assignment
from trainsmith.runs.run import Run


def every_task(config: RunConfig) -> list[tuple[str, int]]:
    """Return each family and variant that the run may train on."""
    families = dict.fromkeys(config.tasks.families)
    return [(family, variant) for family in families for variant in range(config.tasks.variants)]


def missing_baselines(run: Run, left: Iterable[Assignment]) -> list[BaselineRef]:
    """Return the unmeasured baselines that the episodes `left` need, or that a study reports."""
    config = run.config
    eval_sets = [(each.family, each.variant, e) for each in left for e in _editions(each)]
    if config.study.kind == "baseline":
        eval_sets += [(family, variant, 0) for family, variant in every_task(config)]
    if config.study.kind == "teach":
        eval_sets.append((config.tasks.families[0], config.study.variant, FRESH))
    return [
        BaselineRef(run=run.ref, model=model, family=family, variant=variant, edition=edition)
        for family, variant, edition in dict.fromkeys(eval_sets)
        for model in dict.fromkeys(config.job.base_models)
        if eval_set_for(config, family, variant, edition).baseline(run.store, model).find() is None
    ]


def needs(assignment: Assignment, eval_set: tuple[str, int, int]) -> bool:
    """Return whether the episode must wait for the baselines of a family, variant and edition."""
    return eval_set in {
        (assignment.family, assignment.variant, e) for e in (*_editions(assignment), FRESH)
    }


def _editions(assignment: Assignment) -> list[int]:
    return [assignment.edition, *([dev_edition(assignment)] if assignment.rounds > 1 else [])]
