"""The activities of the `trainsmith` queue: short reads and writes of the store."""

from contextlib import suppress
from dataclasses import dataclass

from temporalio import activity
from temporalio.service import RPCError

from activities import attributes
from activities.episodes import open_episode
from activities.running import Work, in_thread
from trainsmith.baselines import missing_baselines, needs
from trainsmith.billing.budget import open_account
from trainsmith.billing.pool_use import take_reading
from trainsmith.breaker import too_many_ties
from trainsmith.checkpoints import head_will_expire
from trainsmith.errors import UsageError
from trainsmith.grading import close_episode, grade
from trainsmith.records import Calibration, RunStatus, Trip
from trainsmith.references import (
    EpisodeFailure,
    EpisodeRef,
    EpisodeSummary,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepRef,
    StepWork,
)
from trainsmith.run_setup import create_or_resume
from trainsmith.runs import Run
from trainsmith.seeds import digest
from trainsmith.store import Store
from trainsmith.study.findings import untrained_scores


@dataclass(frozen=True)
class Bookkeeping:
    store: Store

    @activity.defn
    async def open_run(self, opening: RunOpening) -> RunPlan:
        def open_(_: Work) -> RunPlan:
            settings = {} if opening.settings is None else opening.settings
            if not isinstance(settings, dict):
                raise UsageError(
                    'the input must be a JSON object of settings, such as {"steps": 3}'
                )
            run = create_or_resume(self.store, settings, opening.workflow_id)
            run.status.write(RunStatus(state="running"))
            run.waits.clear()
            open_account(run)
            return plan_of(run, indexed)

        indexed = await attributes.register(activity.client())
        return await in_thread(open_)

    @activity.defn
    async def review_run(self, plan: RunPlan) -> RunPlan:
        """Unlike `open_run`, it leaves alone the requests and reservations of a step under way."""
        return await in_thread(lambda _: plan_of(Run(self.store, plan.name), plan.indexed))

    @activity.defn
    async def end_run(self, ending: RunEnding) -> RunSummary:
        def end(_: Work) -> RunSummary:
            run = Run(self.store, ending.run)
            if (run.config.study.kind, ending.state) == ("baseline", "finished"):
                run.calibration.commit(Calibration(found=untrained_scores(self.store, run.config)))
            if ending.breaker:
                run.trip.write(Trip(steps_done=run.steps_done))
            run.status.write(RunStatus(**ending.model_dump(exclude={"run"})))
            run.waits.clear()
            return RunSummary(
                name=run.name, steps_done=run.steps_done, adapter=run.adapter, state=ending.state
            )

        return await in_thread(end)

    @activity.defn
    async def open_step(self, ref: StepRef) -> StepWork:
        return await in_thread(lambda _: _work_left(Run(self.store, ref.run), ref.step))

    @activity.defn
    async def count_work(self, ref: StepRef) -> int:
        """It grows with every turn, job and score that a step stores."""

        def count(_: Work) -> int:
            folders = (Run(self.store, ref.run).step_folder(ref.step), "baselines")
            return sum(len(self.store.keys(folder)) for folder in folders)

        return await in_thread(count)

    @activity.defn
    async def grade_episode(self, ref: EpisodeRef) -> EpisodeSummary:
        def finish(_: Work) -> EpisodeSummary:
            result = close_episode(*open_episode(self.store, ref))
            return EpisodeSummary(**result.model_dump(include=set(EpisodeSummary.model_fields)))

        return await in_thread(finish)

    @activity.defn
    async def fail_revision(self, failure: EpisodeFailure) -> None:
        """A revision has no step to record its failure. For any other episode this does nothing."""

        def record(_: Work) -> None:
            if failure.rerun and (episode := open_episode(self.store, failure)[1]).revision:
                episode.result.commit(grade(episode, infra_failure=failure.cause))

        await in_thread(record)

    @activity.defn
    async def note_calls(self, _: None = None) -> None:
        """Leaves a line in the history of an episode of edition 0."""

    @activity.defn
    async def record_failure(self, failure: EpisodeFailure) -> None:
        """Keeps the history too, since the server drops it after its retention period."""
        history = None
        with suppress(RPCError):
            history = (
                await activity.client().get_workflow_handle(failure.workflow_id).fetch_history()
            )

        def record(_: Work) -> None:
            episode = Run(self.store, failure.run).episode(failure.episode)
            if history:
                self.store.put(episode.history_key, history.to_json().encode())
            episode.result.commit(grade(episode, infra_failure=failure.cause))

        await in_thread(record)


def plan_of(run: Run, indexed: bool = False) -> RunPlan:
    config = run.config
    rented = config.compute.provider == "runpod"
    # A rented pod is admitted for these too.
    terms = [config.runpod.model_dump(), config.job.base_models, config.sandbox.without]
    # Without the default schedule, so that a run from before that setting keeps its pool.
    unsaid = {"schedule"} if config.compute.schedule == "planned" else None
    kind = digest(config.compute.model_dump(exclude=unsaid), *(terms if rented else ()))[:8]
    return RunPlan(
        name=run.name,
        steps=config.steps,
        steps_done=run.steps_done,
        max_turns=config.agent.max_turns,
        max_attempts=config.agent.max_attempts,
        # Runs that want the same pods share them. No run's name can have a slash.
        pool_id=f"pool/{config.compute.provider}-{kind}",
        compute=config.compute,
        retry=config.retry,
        agent_queue="agent" if config.agent.policy == "local" else "agent-hosted",
        head_will_expire=head_will_expire(run),
        runpod=config.runpod if rented else None,
        held_out_left=run.held_out_left,
        failed_share=config.breaker.failed_share,
        tripped=too_many_ties(run),
        indexed=indexed,
        edition=1,
        overlap=config.agent.overlap,
        step_size=len(run.step(0)),
    )


def _work_left(run: Run, step: int) -> StepWork:
    run.refuse_if_split_changed()
    episodes, held_out = run.to_play(step), len(run.held_out(step))
    left = [episode.assignment for episode in episodes if episode.result.find() is None]
    take_reading(run, step, "opened")
    baselines = missing_baselines(run, left)
    exams = [(each.family, each.variant, each.edition) for each in baselines]
    return StepWork(
        baselines=baselines,
        episodes=[assignment.id for assignment in left],
        size=len(episodes) - held_out,
        held_out=held_out,
        update=step < run.config.steps,
        families={assignment.id: assignment.family for assignment in left},
        needs={
            each.id: [at for at, exam in enumerate(exams) if needs(each, exam)] for each in left
        },
    )
