"""The activities of the `trainsmith` queue: short reads and writes of the store."""

from contextlib import suppress
from dataclasses import dataclass

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from activities import attributes
from activities.access import Access
from activities.endings import is_driving
from activities.episodes import open_episode, work_on_episode
from activities.running import Work, in_thread
from trainsmith.billing.budget import check_budget
from trainsmith.compute.runpod.image import require_image
from trainsmith.episode.evaluate import close_rounds
from trainsmith.episode.feedback import give_feedback
from trainsmith.episode.grade import grade_episode, grade_lost
from trainsmith.errors import UsageError
from trainsmith.loop.authority import open_from_input
from trainsmith.loop.plans import plan_of, work_left
from trainsmith.loop.setup import run_name
from trainsmith.results.study.findings import untrained_scores
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.leftovers import remove_job_checkpoints
from trainsmith.runs.messages import (
    EpisodeFailure,
    EpisodeRef,
    EpisodeSummary,
    RoundRef,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepRef,
    StepWork,
)
from trainsmith.runs.presence import attendance
from trainsmith.runs.records import BreakerTrip, Calibration, Driver, RunStatus
from trainsmith.runs.run import Run, open_ref, record_slot


@dataclass(frozen=True)
class Bookkeeping:
    """The activities that only read and write the store."""

    access: Access

    @activity.defn
    async def open_run(self, opening: RunOpening) -> RunPlan:
        """Create or resume a run, make the calling workflow its driver, and return its plan."""
        access, info = self.access, activity.info()
        settings = {} if opening.settings is None else opening.settings
        own = Driver(
            server=access.server,
            workflow=info.workflow_id or "",
            first_execution=opening.first_execution,
            execution=info.workflow_run_id or "",
        )

        def open_(_: Work) -> RunPlan:
            # As a command starts it, and as it continues after each step.
            if isinstance(settings, dict) and settings.keys() == {"name", "uid"}:
                run = open_ref(access.store, f"{settings['name']}@{settings['uid']}")
                run.refuse_if_split_changed()
                check_budget(run.config)
            else:
                run = open_from_input(access.store, settings, own.workflow)
            access.refuse_unless_serving(run, own.workflow)
            run.status.write(RunStatus(state="running", driver=own))
            run.waits.clear()
            return self._plan(run, indexed)

        indexed = await attributes.register(activity.client())
        rival = await in_thread(lambda _: self._rival(settings, own))
        if rival and await is_driving(activity.client(), rival):
            message = f"another workflow, {rival.workflow[:100]!r}, is already running this run"
            raise ApplicationError(message, non_retryable=True)
        return await in_thread(open_)

    @activity.defn
    async def review_run(self, plan: RunPlan) -> RunPlan:
        """Return a run's plan as it is now, without disturbing a step under way."""
        return await self.access.work_on(plan.ref, lambda run, _: self._plan(run, plan.indexed))

    @activity.defn
    async def end_run(self, ending: RunEnding) -> RunSummary:
        """Record that a run has finished, failed, paused or been cancelled."""

        def end(run: Run, _: Work) -> RunSummary:
            if (run.config.study.kind, ending.state) == ("baseline", "finished"):
                run.calibration.commit(Calibration(found=untrained_scores(run.store, run.config)))
            if ending.state in {"finished", "cancelled"}:
                # A rerun may still be training when its run finishes.
                own = f"{run.folder}/steps" if ending.state == "finished" else run.folder
                remove_job_checkpoints(self.access.home, own)
            if ending.breaker:
                run.trip.write(BreakerTrip(steps_done=run.steps_done))
            run.status.write(RunStatus(**ending.model_dump(exclude={"run"}), driver=run.driver))
            run.waits.clear()
            return RunSummary(
                name=run.name, steps_done=run.steps_done, adapter=run.adapter, state=ending.state
            )

        return await self.access.work_on(ending.run, end, stopping=True)

    @activity.defn
    async def open_step(self, ref: StepRef) -> StepWork:
        """Return the baselines and episodes that a step still lacks."""

        def open_(run: Run, _: Work) -> StepWork:
            work = work_left(run, ref.step)
            # Before the agent is paid to write jobs that no pod could train.
            if run.config.compute.provider == "runpod" and (work.episodes or work.baselines):
                require_image(run)
            return work

        return await self.access.work_on(ref.run, open_)

    @activity.defn
    async def count_work(self, ref: StepRef) -> int:
        """Return a number that grows with every turn, job and score that a step stores."""

        def count(run: Run, _: Work) -> int:
            folders = (run.step_folder(ref.step), "baselines")
            return sum(len(run.store.keys(folder)) for folder in folders)

        return await self.access.work_on(ref.run, count)

    @activity.defn
    async def give_feedback(self, ref: RoundRef) -> bool:
        """Between rounds: store what the agent is told. Return whether it may go on."""
        return await work_on_episode(
            self.access, ref, lambda _run, episode, _: give_feedback(episode, ref.round)
        )

    @activity.defn
    async def close_rounds(self, ref: EpisodeRef) -> bool:
        """After the last round: return whether a model is left to score on a pod."""
        return await work_on_episode(
            self.access, ref, lambda run, episode, _: close_rounds(run, episode)
        )

    @activity.defn
    async def grade_episode(self, ref: EpisodeRef) -> EpisodeSummary:
        """Stop 5: compute and store the episode's reward."""

        def finish(run: Run, episode: StoredEpisode, _: Work) -> EpisodeSummary:
            result = grade_episode(run, episode)
            return EpisodeSummary(**result.model_dump(include=set(EpisodeSummary.model_fields)))

        return await work_on_episode(self.access, ref, finish)

    @activity.defn
    async def fail_rerun(self, failure: EpisodeFailure) -> None:
        """Record a rerun's failure, since it has no step to do so. Ignore any other episode."""

        def record(run: Run, _: Work) -> None:
            if (episode := open_episode(run, failure)).rerun:
                grade_lost(episode, failure.cause)

        if failure.rerun:
            await self.access.work_on(failure.run, record, rerun=True, stopping=True)

    @activity.defn
    async def record_failure(self, failure: EpisodeFailure) -> None:
        """Record a failed episode with its history, which the server would drop in time."""
        history = None
        with suppress(RPCError):
            history = (
                await activity.client().get_workflow_handle(failure.workflow_id).fetch_history()
            )

        def record(run: Run, _: Work) -> None:
            episode = run.episode(failure.episode)
            if history:
                run.store.put(episode.history_key, history.to_json().encode())
            grade_lost(episode, failure.cause)

        await self.access.work_on(failure.run, record)

    def _plan(self, run: Run, indexed: bool) -> RunPlan:
        access = self.access
        standing = access.standing or access.present().has_standing_workers
        return plan_of(run, indexed, None if standing else access.home)

    def _rival(self, settings: object, own: Driver) -> Driver | None:
        """Any other workflow that last drove the run. A command on another server refuses ours."""
        access = self.access
        name = run_name(settings if isinstance(settings, dict) else {}, own.workflow)
        if record_slot(access.store, name).find() is None:
            return None
        run = Run(access.store, name)
        for each in attendance(access.home, access.store).present:
            if each.names(run) and each.server != own.server:
                raise UsageError(f"{name} is being driven through another Temporal server")
        driver = run.driver
        return driver if driver and driver.workflow != own.workflow else None
