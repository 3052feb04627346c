"""Who takes part in a study: checkpoints of runs, the untrained agent, and the fixed jobs."""

from trainsmith.config import FIXED_JOBS, CheckpointName, RunConfig, run_and_checkpoint
from trainsmith.errors import UsageError
from trainsmith.records import Origin
from trainsmith.runs import Run
from trainsmith.starting import borrow
from trainsmith.store import Store

UNTRAINED = "untrained"
REFERENCES = (UNTRAINED, *FIXED_JOBS)


def parse_entrant(text: str) -> tuple[str, CheckpointName]:
    try:
        return run_and_checkpoint(text)
    except ValueError as error:
        raise UsageError(f"{text[:140]}: {error}") from None


def enter(store: Store, config: RunConfig) -> dict[str, Origin]:
    """Settled once, since the runs that they come from may go on."""
    entered = {}
    for entrant in config.study.entrants:
        if entrant not in REFERENCES:
            run, checkpoint = parse_entrant(entrant)
            entered[entrant] = borrow(Run(store, run), checkpoint, config)
    return entered
