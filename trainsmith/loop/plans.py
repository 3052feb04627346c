"""What the workflows are told of a run, and of what a step still lacks."""

from trainsmith.billing.pool_use import take_reading
from trainsmith.loop.baselines import MissingBaselines, read_by, shown_to, waits_to_begin
from trainsmith.loop.breaker import too_many_ties
from trainsmith.loop.checkpoints import head_will_expire
from trainsmith.runs.messages import RunPlan, StepWork
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.seeds import digest


def plan_of(run: Run, indexed: bool = False, home: Home | None = None) -> RunPlan:
    """Return what the workflows need to know of a run.

    `home` is given if a command's own workers serve the run, and not standing ones.
    """
    config = run.config
    rented = config.compute.is_rented
    # A rented pod is admitted for these too.
    terms = [config.runpod.model_dump(), config.job.base_models, config.sandbox.without]
    kind = digest(config.compute.model_dump(), *(terms if rented else ()))[:8]
    # Local pods are a home's own processes, and other homes may share its store and its server.
    place = f"/{home.mark}" if home and home.shares_its_store and not rented else ""
    return RunPlan(
        name=run.name,
        uid=run.uid,
        warning=run.sandbox_warning,
        steps=config.steps,
        steps_done=run.steps_done,
        max_turns=config.agent.max_turns,
        max_attempts=config.agent.max_attempts,
        rounds=config.agent.rounds,
        # Runs that want the same pods share them. No run's name can have a slash.
        pool_id=f"pool/{config.compute.provider}-{kind}{place}",
        compute=config.compute,
        retry=config.retry,
        agent_queue="agent" if config.agent.policy == "local" else "agent-hosted",
        head_will_expire=head_will_expire(run),
        runpod=config.runpod if rented else None,
        held_out_left=run.held_out_left,
        failed_share=config.breaker.failed_share,
        tripped=too_many_ties(run),
        indexed=indexed,
        overlap=config.agent.overlap,
        step_size=len(run.step(0)),
    )


def work_left(run: Run, step: int) -> StepWork:
    """Return the episodes of a step that have no result, and the baselines that they need."""
    run.refuse_if_split_changed()
    episodes, held_out = run.to_play(step), len(run.held_out(step))
    left = [episode.assignment for episode in episodes if episode.result.find() is None]
    take_reading(run, step, "opened")
    missing = MissingBaselines(run, left)
    shown = {each.id: missing.places(shown_to(each)) for each in left}
    return StepWork(
        baselines=missing.refs,
        episodes=[assignment.id for assignment in left],
        size=len(episodes) - held_out,
        held_out=held_out,
        update=step < run.config.steps,
        families={assignment.id: assignment.family for assignment in left},
        needs={each.id: shown[each.id] if waits_to_begin(each) else [] for each in left},
        shown=shown,
        graded={each.id: missing.places(read_by(each)) for each in left},
    )
