"""A run's first agent: untrained, or warm-started from an earlier run's checkpoint."""

from trainsmith.checkpoints import find_checkpoint
from trainsmith.config import RunConfig
from trainsmith.config_loading import differences
from trainsmith.errors import Interrupt, UsageError
from trainsmith.policy import Policy
from trainsmith.records import Origin
from trainsmith.runs import Run
from trainsmith.store import Store

# An adapter means nothing under other values of these.
_MUST_MATCH = ("agent.policy", "agent.model", "agent.lora_rank", "agent.lora_alpha")


def trace_lineage(store: Store, config: RunConfig) -> list[Origin]:
    """`head` and `best` are settled here, once, since the earlier run may go on."""
    if not config.start.run:
        return []
    try:
        if config.start.run == config.name:
            raise UsageError("a run cannot start from itself; give the new one another name")
        source = Run(store, config.start.run)
        chosen = find_checkpoint(source, config.start.checkpoint)
    except UsageError as error:
        raise UsageError(f"start: {error}") from None
    clashes = [
        f"{key} is {old!r} there and {new!r} here"
        for key, (old, new) in differences(source.config, config).items()
        if key in _MUST_MATCH
    ]
    if clashes:
        raise UsageError(
            f"start: the adapter of {source.name!r} (preset {source.config.preset}) does not fit "
            f"this run: {'; '.join(clashes)}"
        )
    origin = Origin(
        run=source.name, uid=source.uid, steps=chosen.number, checkpoint=chosen.checkpoint
    )
    return [*source.lineage, origin]


def start_agent(run: Run, policy: Policy, interrupt: Interrupt) -> None:
    if run.first_checkpoint.find():
        return
    if run.lineage:
        first = policy.copy(run.lineage[-1].checkpoint, run.config.start.optimizer, interrupt)
    else:
        first = policy.initialise(interrupt)
    run.first_checkpoint.commit(first)
