"""Which untrained scores a run needs, and when."""

from collections.abc import Sequence

from trainsmith.config import FIXED_JOBS, SFT, RunConfig
from trainsmith.episode.eval_sets import FRESH, dev_edition, eval_set_for
from trainsmith.runs.messages import BaselineRef
from trainsmith.runs.planning import Assignment
from trainsmith.runs.run import Run

# A family, a variant and an edition.
EvalSetName = tuple[str, int, int]


def every_task(config: RunConfig) -> list[tuple[str, int]]:
    """Return each family and variant that the run may train on."""
    families = dict.fromkeys(config.tasks.families)
    return [(family, variant) for family in families for variant in range(config.tasks.variants)]


def shown_to(assignment: Assignment) -> list[EvalSetName]:
    """Return the eval set, if any, whose baselines the author of the episode's job may ask for."""
    entrant, models = assignment.entrant, set(assignment.config.job.base_models)
    if entrant == SFT or (entrant in FIXED_JOBS and len(models) == 1):
        return []
    edition = dev_edition(assignment) if assignment.rounds > 1 else assignment.edition
    return [(assignment.family, assignment.variant, edition)]


def read_by(assignment: Assignment) -> list[EvalSetName]:
    """Return every eval set whose baselines the episode needs by the time that it is graded."""
    editions = [assignment.edition, *([FRESH] if assignment.config.study.kind == "teach" else [])]
    graded = [(assignment.family, assignment.variant, edition) for edition in editions]
    return list(dict.fromkeys(shown_to(assignment) + graded))


def waits_to_begin(assignment: Assignment) -> bool:
    """Whether its agent is paid. The baselines then first show that the pods and models work."""
    return assignment.config.agent.is_paid and assignment.entrant not in FIXED_JOBS


class MissingBaselines:
    """The unmeasured baselines that the episodes `left` read, or that a study reports.

    Each is in `refs` once, though a data task's variants and editions share their rows.
    """

    def __init__(self, run: Run, left: Sequence[Assignment]) -> None:
        self._run, self.refs = run, list[BaselineRef]()
        self._places: dict[str, int] = {}
        self._of: dict[EvalSetName, list[int]] = {}
        names = [name for uses in (shown_to, read_by) for each in left for name in uses(each)]
        if run.config.study.kind == "baseline":
            names += [(family, variant, 0) for family, variant in every_task(run.config)]
        for name in dict.fromkeys(names):
            self._add(name)

    def places(self, names: Sequence[EvalSetName]) -> list[int]:
        """Return where in `refs` the baselines of those eval sets are."""
        return sorted({place for name in names for place in self._of[name]})

    def _add(self, name: EvalSetName) -> None:
        run, (family, variant, edition) = self._run, name
        eval_set, self._of[name] = eval_set_for(run.config, *name), []
        for model in run.config.job.base_models:
            slot = eval_set.baseline(run.store, model)
            if slot.key not in self._places and slot.find() is None:
                self._places[slot.key] = len(self.refs)
                where = {"family": family, "variant": variant, "edition": edition}
                self.refs.append(BaselineRef(run=run.ref, model=model, **where))
            if slot.key in self._places:
                self._of[name].append(self._places[slot.key])
