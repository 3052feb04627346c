"""One episode: the agent writes a job, the job trains a model, and the model is scored."""

from typing import Any

from temporalio import workflow
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.exceptions import FailureError, is_cancelled_exception

from activities.agent import AgentActivities
from activities.attributes import BASE_MODEL, OUTCOME, REWARD
from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.probe import ProbeActivities
from activities.train import TrainActivities
from trainsmith.runs.messages import (
    EpisodeFailure,
    EpisodeInput,
    EpisodeRef,
    EpisodeSummary,
    JobPlan,
    Lease,
    LeaseAnswer,
    LeasedEpisode,
    TurnEnd,
    TurnRef,
)
from workflows.calls import call, kind_of, root_cause
from workflows.labels import label
from workflows.leasing import (
    GRANT_SIGNAL,
    HALT_SIGNAL,
    OVER_BUDGET,
    Halted,
    Leases,
    own_request,
    tell_pool,
)

# Episodes under way go before new ones, so that pods get their first jobs early.
_FIRST_TURN_PRIORITY, _LATER_TURN_PRIORITY = 4, 2


@workflow.defn
class Episode:
    """It fails only through our fault or a provider's. A bad job is a result like any other."""

    @workflow.init
    def __init__(self, given: EpisodeInput) -> None:
        self._plan, info = given.plan, workflow.info()
        # Only to be passed on: a reset replays the old events, so no branch may depend on it.
        rerun = given.retry or info.run_id != info.first_execution_run_id
        self._which: dict[str, Any] = {
            "run": given.plan.ref,
            "episode": given.episode,
            "rerun": rerun,
        }
        self._leases, self._rank = Leases(given.plan, rerun), given.rank
        self._last_turn = ""

    @workflow.run
    async def run(self, given: EpisodeInput) -> EpisodeSummary | None:
        """None if it was halted. The next workflow of this episode goes on from what it stored."""
        try:
            end = await self._play()
        except Halted:
            workflow.set_current_details("Halted. It goes on when its run is resumed.")
            return None
        except FailureError as error:
            if is_cancelled_exception(error):
                raise
            raise await self._failure(error) from None
        label(self._plan, {OUTCOME: end.outcome, BASE_MODEL: end.base_model, REWARD: end.reward})
        reward = "" if end.reward is None else f", with a reward of {end.reward:.3f}"
        revision = f" This is revision {end.revision}, in no update." if end.revision else ""
        workflow.set_current_details(f"Ended as `{end.outcome}`{reward}.{revision}")
        return end

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        self._leases.answered(answer)

    @workflow.signal(name=HALT_SIGNAL)
    def halt(self) -> None:
        """A turn or a job under way is finished, since it is paid for."""
        self._leases.halted = True

    async def _play(self) -> EpisodeSummary:
        plan = self._plan
        if (job := await self._write_valid_job()) and not job.shared:
            workflow.set_current_details("The job is valid, and waits for a pod or for its twin.")
            await self._leases.on_a_pod(self._train_and_score, job, self._rank)
        else:
            await self._forgo()
        ref, summary = EpisodeRef(**self._which), self._summary("reward")
        return await call(Bookkeeping.grade_episode, ref, "trainsmith", plan.retry, summary=summary)

    async def _forgo(self) -> None:
        if self._plan.announces and self._plan.runpod:
            await tell_pool(self._plan, "forgo", own_request(self._plan, rank=self._rank))

    def _summary(self, doing: str) -> str:
        """With the last turn's calls, since that turn's own was written before they were known."""
        last, self._last_turn = self._last_turn, ""
        return f"{doing}, after {last}" if last else doing

    async def _failure(self, error: FailureError) -> FailureError:
        """The cause alone, for the web UI. The failed activity's event has the stack trace."""
        cause, kind, workflow_id = root_cause(error), kind_of(error), workflow.info().workflow_id
        label(self._plan, {OUTCOME: "over_budget" if kind == OVER_BUDGET else "infra_failed"})
        await self._forgo()
        if workflow.patched("revisions"):
            failure = EpisodeFailure(**self._which, cause=cause, workflow_id=workflow_id)
            await call(Bookkeeping.fail_rerun, failure, "trainsmith", self._plan.retry)
        workflow.set_current_details("Failed. A reset, or `trainsmith retry`, goes on from here.")
        info = ApplicationFailureInfo(type=kind or "", non_retryable=True)
        return FailureError(cause, failure=Failure(message=cause, application_failure_info=info))

    async def _write_valid_job(self) -> JobPlan | None:
        plan, attempts = self._plan, 0
        for turn in range(plan.max_turns):
            if self._leases.halted:
                raise Halted
            workflow.set_current_details(
                f"Writing the job: turn {turn + 1} of {plan.max_turns}, "
                f"attempt {attempts + 1} of {plan.max_attempts}."
            )
            end = await self._take_turn(ref := TurnRef(**self._which, turn=turn))
            if end == "submitted":
                attempts += 1
                summary = self._summary(f"attempt {attempts}: check the job")
                if job := await call(
                    ProbeActivities.probe_job, ref, "probe", plan.retry, summary=summary
                ):
                    return job if isinstance(job, JobPlan) else JobPlan()
            if end == "out_of_context" or attempts == plan.max_attempts:
                break
        return None

    async def _take_turn(self, ref: TurnRef) -> TurnEnd:
        report = await call(
            AgentActivities.agent_turn,
            ref,
            self._plan.agent_queue,
            self._plan.retry,
            summary=self._summary(f"turn {ref.turn + 1}"),
            priority=_LATER_TURN_PRIORITY if ref.turn else _FIRST_TURN_PRIORITY,
        )
        if isinstance(report, str):
            return report
        self._last_turn = f"turn {ref.turn + 1}: {report.calls}"
        if not self._plan.edition:
            retry, summary = self._plan.retry, self._last_turn
            await call(Bookkeeping.note_calls, None, "trainsmith", retry, summary=summary)
        return report.end

    async def _train_and_score(self, lease: Lease) -> None:
        """Under one lease, since the weights stay on the pod."""
        ref, retry = LeasedEpisode(**self._which, lease=lease), self._plan.retry
        workflow.set_current_details(f"Training on {lease.pod}.")
        summary = f"train on {lease.pod}"
        if await call(
            TrainActivities.train_job, ref, "train", retry, summary=summary, await_cancel=True
        ):
            workflow.set_current_details(f"Scoring the trained model on {lease.pod}.")
            summary = f"hidden eval on {lease.pod}"
            await call(EvalActivities.score_job, ref, "eval", retry, summary=summary)
