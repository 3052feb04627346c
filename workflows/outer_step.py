"""One step: baselines, then all of its episodes side by side, then one update of the agent."""

import asyncio

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.update import UpdateActivities
from trainsmith.references import (
    BaselineRef,
    EpisodeFailure,
    EpisodeInput,
    Lease,
    LeaseAnswer,
    LeasedBaseline,
    StepInput,
    StepRef,
    StepSummary,
)
from workflows.calls import call, failed_with, root_cause
from workflows.episode import Episode
from workflows.leasing import GRANT_SIGNAL, NO_POD, OVER_BUDGET, Leases

# These say nothing of an episode, which can be finished once the user has mended them.
_OUTAGES = (NO_POD, "ProviderDown")


@workflow.defn
class OuterStep:
    @workflow.init
    def __init__(self, given: StepInput) -> None:
        self._plan = given.plan
        self._leases = Leases(given.plan)
        self._outage: str | None = None
        self._over_budget: str | None = None

    @workflow.run
    async def run(self, given: StepInput) -> StepSummary:
        ref, retry = StepRef(run=self._plan.name, step=given.step), self._plan.retry
        work = await call(Bookkeeping.open_step, ref, "trainsmith", retry)
        # All run to their end first, or a failure would leave the others' pods leased.
        for end in await asyncio.gather(
            *map(self._measure, work.baselines), return_exceptions=True
        ):
            if isinstance(end, BaseException):
                raise end
        failures = [f for f in await asyncio.gather(*map(self._play, work.episodes)) if f]
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if self._over_budget and not self._outage:
            raise ApplicationError(self._over_budget, type=OVER_BUDGET)
        # Counted apart, so that a held-out round cannot change which updates are made.
        held_out = sum(failure.episode.startswith("h") for failure in failures)
        too_many = 2 * (len(failures) - held_out) > work.size or 2 * held_out > work.held_out
        if self._outage or too_many:
            # No failure is recorded, so that resuming the run tries them all again.
            size = work.size + work.held_out
            share = f"{len(failures)} of the {size} episodes of step {ref.step}"
            raise ApplicationError(f"{share} failed: {self._outage or failures[0].cause}")
        for failure in failures:
            await call(Bookkeeping.record_failure, failure, "trainsmith", retry)
        if not work.update:
            return StepSummary(episodes=0, mean_reward=None, updated=False)
        return await call(UpdateActivities.update_agent, ref, "update", retry)

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        self._leases.answered(answer)

    async def _measure(self, baseline: BaselineRef) -> None:
        async def score(lease: Lease) -> None:
            ref = LeasedBaseline(baseline=baseline, lease=lease)
            summary = f"{baseline.model} on {baseline.family} {baseline.variant}"
            await call(
                EvalActivities.score_baseline, ref, "eval", self._plan.retry, summary=summary
            )

        await self._leases.on_a_pod(score)

    async def _play(self, episode: str) -> EpisodeFailure | None:
        run = self._plan.name
        workflow_id = f"{run}/{episode}"
        try:
            await workflow.execute_child_workflow(
                Episode.run, EpisodeInput(plan=self._plan, episode=episode), id=workflow_id
            )
        except ChildWorkflowError as error:
            cause = root_cause(error)
            if any(failed_with(error, kind) for kind in _OUTAGES):
                self._outage = cause
            elif failed_with(error, OVER_BUDGET):
                self._over_budget = cause
            return EpisodeFailure(run=run, episode=episode, cause=cause, workflow_id=workflow_id)
        return None
