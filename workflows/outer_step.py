"""One step: baselines, then all of its episodes side by side, then one update of the agent."""

import asyncio
from contextlib import suppress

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
    StepWork,
)
from workflows.calls import call, failed_with, root_cause
from workflows.episode import HALT_SIGNAL, Episode
from workflows.leasing import GRANT_SIGNAL, NO_POD, OVER_BUDGET, Leases

TRIPPED = "BreakerTripped"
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
        self._tripped = False
        self._playing: dict[str, None] = {}
        self._failures: list[EpisodeFailure] = []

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
        await asyncio.gather(*(self._play(episode, work) for episode in work.episodes))
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        # In these three cases no failure is recorded, so that resuming tries them all again.
        size = work.size + work.held_out
        failed = f"{len(self._failures)} of the {size} episodes of step {ref.step} failed"
        if self._outage:
            raise ApplicationError(f"{failed}: {self._outage}")
        if self._tripped:
            limit = f"over breaker.failed_share, {self._plan.failed_share:g}"
            raise ApplicationError(f"{failed} ({limit}): {self._failures[0].cause}", type=TRIPPED)
        if self._over_budget:
            raise ApplicationError(self._over_budget, type=OVER_BUDGET)
        for failure in self._failures:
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

    async def _play(self, episode: str, work: StepWork) -> None:
        run = self._plan.name
        self._playing[workflow_id := f"{run}/{episode}"] = None
        try:
            await workflow.execute_child_workflow(
                Episode.run, EpisodeInput(plan=self._plan, episode=episode), id=workflow_id
            )
        except ChildWorkflowError as error:
            cause = root_cause(error)
            if failed_with(error, OVER_BUDGET):
                self._over_budget = cause
                return
            if any(failed_with(error, kind) for kind in _OUTAGES) or (
                failed_with(error, "StoreError") and workflow.patched("damage-stops-the-run")
            ):
                self._outage = cause
            self._failures.append(
                EpisodeFailure(run=run, episode=episode, cause=cause, workflow_id=workflow_id)
            )
        finally:
            del self._playing[workflow_id]
        if not self._tripped and self._too_many_failed(work):
            self._tripped = True
            if workflow.cancellation_reason() is None and workflow.patched("breaker-halts"):
                await asyncio.gather(*map(_halt, self._playing))

    def _too_many_failed(self, work: StepWork) -> bool:
        # Counted apart, so that a held-out round cannot change which updates are made.
        held_out = sum(failure.episode.startswith("h") for failure in self._failures)
        own, share = len(self._failures) - held_out, self._plan.failed_share
        return own > round(share * work.size, 6) or held_out > round(share * work.held_out, 6)


async def _halt(workflow_id: str) -> None:
    # It may have ended meanwhile.
    with suppress(ApplicationError):
        await workflow.get_external_workflow_handle(workflow_id).signal(HALT_SIGNAL)
