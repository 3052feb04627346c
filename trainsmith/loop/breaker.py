"""The circuit breaker, which pauses a run whose latest steps gave too little to learn from."""

from trainsmith.runs.run import Run


def too_many_ties(run: Run) -> str | None:
    """Return the reason to pause before the next step, if there is one."""
    config, done, trip = run.config, run.steps_done, run.trip.find()
    breaker = config.breaker
    first = done - breaker.tied_steps
    if not config.agent.train or done >= config.steps or first < (trip.steps_done if trip else 0):
        return None
    idle = groups = 0
    for step in range(first, done):
        found = run.update(step).read().diagnostics
        if (
            not found
            or (found.tied_groups + found.short_groups) / found.groups <= breaker.tied_share
        ):
            return None
        idle, groups = idle + found.tied_groups + found.short_groups, groups + found.groups
    steps = f"steps {first} to {done - 1}" if breaker.tied_steps > 1 else f"step {first}"
    return (
        f"{idle} of the {groups} groups of {steps} gave no gradient, as their rewards were tied or "
        f"too few (over breaker.tied_share, {breaker.tied_share:g})"
    )
