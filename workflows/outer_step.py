"""One step: its baselines and episodes side by side, and one update of the agent."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    ChildWorkflowError,
    FailureError,
    WorkflowAlreadyStartedError,
)

from activities.attributes import REWARD
from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.update import UpdateActivities
from trainsmith.runs.messages import (
    BaselineRef,
    BaselineWait,
    EpisodeFailure,
    EpisodeInput,
    EpisodeSummary,
    Lease,
    LeaseAnswer,
    LeasedBaseline,
    StepInput,
    StepRef,
    StepSummary,
    StepWork,
    episode_workflow_id,
)
from workflows.calls import (
    NO_POD,
    OVER_BUDGET,
    TRIPPED,
    UNMEASURED,
    UNSERVED,
    being_discarded,
    call,
    failed_with,
    kind_of,
    root_cause,
)
from workflows.episode import MEASURED_SIGNAL, WAITING_SIGNAL, Episode
from workflows.labels import HALTED, label, labels_at_start
from workflows.leasing import (
    GRANT_SIGNAL,
    HALT_SIGNAL,
    Halted,
    Leases,
    halt,
    tell,
)

FOLLOW_SIGNAL = "follow"
# No episode is to blame for these, and each can be finished once the user has fixed the cause.
_OUTAGES = {NO_POD, UNSERVED, UNMEASURED, "ProviderDown", "StoreError", "RecordDamaged"}
_RESET_POLL_SECONDS = 10
_A_MOMENT = 0.001


@workflow.defn
class OuterStep:
    """Plays one step: its baselines and episodes side by side, and then the agent's update."""

    @workflow.init
    def __init__(self, given: StepInput) -> None:
        self._plan, self._step = given.plan, given.step
        self._behind = given.behind
        # The jobs of an older step go first, since an update waits for them.
        self._rank = workflow.info().workflow_start_time.timestamp()
        self._leases = Leases(given.plan, self._rank)
        self._work: StepWork | None = None
        self._measured: set[int] = set()
        self._baseline_failed = False
        self._outage: str | None = None
        self._over_budget: str | None = None
        self._tripped = False
        # The open episodes' workflow ids, and whether each has started and so can be signalled.
        self._playing: dict[str, bool] = {}
        self._failures: list[EpisodeFailure] = []

    @workflow.run
    async def run(self, given: StepInput) -> StepSummary:
        """Do whatever of the step the store still lacks."""
        ref, retry = StepRef(run=self._plan.ref, step=given.step), self._plan.retry
        work = self._work = await call(Bookkeeping.open_step, ref, "trainsmith", retry)
        size = work.size + work.held_out
        try:
            if not self._leases.halted:
                await self._leases.announce(given.step, len(work.episodes), given.boot_ahead)
            played = await self._play_all(work)
        finally:
            if not being_discarded():
                await self._leases.withdraw()
        if not played:
            workflow.set_current_details(HALTED)
            return StepSummary(episodes=0, mean_reward=None, updated=False, halted=True)
        failed = f"{len(self._failures)} of {size} episodes failed"
        for failure in self._failures:
            await call(Bookkeeping.record_failure, failure, "trainsmith", retry, failure.episode)
        if not work.update:
            return StepSummary(episodes=0, mean_reward=None, updated=False)
        workflow.set_current_details(f"Updating the agent; {failed}.")
        closed = await call(UpdateActivities.update_agent, ref, "update", retry, "GRPO update")
        label(self._plan, {REWARD: closed.mean_reward})
        workflow.set_current_details(f"Closed; {failed}.")
        return closed

    @workflow.signal(name=HALT_SIGNAL)
    async def halt(self) -> None:
        """Begin no more work. No failure is recorded and no update made, so a resume does all."""
        self._leases.halted = True
        playing = (halt(each) for each, started in self._playing.items() if started)
        await asyncio.gather(*playing, self._leases.withdraw())

    @workflow.signal(name=FOLLOW_SIGNAL)
    def follow(self) -> None:
        """Learn that the step before this one has closed, so that this one may close too."""
        self._behind = False

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        """Receive the pool's answer to a baseline's request for a pod."""
        self._leases.answered(answer)

    @workflow.signal(
        name=WAITING_SIGNAL, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON
    )
    async def waiting_for_baselines(self, wait: BaselineWait) -> None:
        """Tell an episode once its baselines are measured, or halt it if they will not be."""

        def ready() -> bool:
            if (work := self._work) is None:
                return False
            wanted = work.graded if wait.to_grade else work.shown
            return self._measured.issuperset(wanted.get(wait.episode, ()))

        await workflow.wait_condition(lambda: ready() or self._is_stopping())
        episode = episode_workflow_id(self._plan.name, wait.episode)
        await tell(episode, MEASURED_SIGNAL if ready() else HALT_SIGNAL)

    def _is_stopping(self) -> bool:
        return self._leases.halted or self._tripped or self._baseline_failed

    async def _play_all(self, work: StepWork) -> bool:
        """Return False if the step was halted."""
        workflow.set_current_details(f"Measuring {len(work.baselines)} baselines.")
        # All run to their end first, or a failure would leave the others' pods leased.
        for end in await asyncio.gather(
            *(self._measure(*numbered, work) for numbered in enumerate(work.baselines)),
            *(self._play(episode, work) for episode in work.episodes),
            return_exceptions=True,
        ):
            if isinstance(end, BaseException) and not isinstance(end, Halted):
                raise end
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        if self._leases.halted:
            return False
        self._raise_if_unfinished(work)
        if self._behind:
            workflow.set_current_details("Played. It waits for the update of the step before.")
            await workflow.wait_condition(lambda: not self._behind or self._leases.halted)
        return not self._leases.halted

    def _raise_if_unfinished(self, work: StepWork) -> None:
        """Stop the step with no failure recorded, so that a resume tries those episodes again."""
        size = work.size + work.held_out
        failed = f"{len(self._failures)} of the {size} episodes of step {self._step} failed"
        if self._outage:
            raise ApplicationError(f"{failed}: {self._outage}")
        if self._tripped:
            limit = f"over breaker.failed_share, {self._plan.failed_share:g}"
            raise ApplicationError(f"{failed} ({limit}): {self._failures[0].cause}", type=TRIPPED)
        if self._over_budget:
            raise ApplicationError(self._over_budget, type=OVER_BUDGET)

    async def _measure(self, number: int, baseline: BaselineRef, work: StepWork) -> None:
        async def score(lease: Lease) -> None:
            ref = LeasedBaseline(baseline=baseline, lease=lease, step=self._step)
            summary = f"{baseline.model} on {baseline.family} {baseline.variant}"
            await call(EvalActivities.score_baseline, ref, "eval", self._plan.retry, summary)

        # A job's rank is a time. What an author may ask for goes before the jobs, the rest after.
        is_shown = any(number in places for places in work.shown.values())
        try:
            await self._leases.on_a_pod(score, rank=number if is_shown else self._rank + _A_MOMENT)
        except FailureError:
            self._baseline_failed = True
            await self._leases.withdraw()
            # They could not be graded, and the cause may be a setting that spoils their jobs too.
            for episode in [each for each, places in work.graded.items() if number in places]:
                if self._playing.get(workflow_id := episode_workflow_id(self._plan.name, episode)):
                    await halt(workflow_id)
            raise
        self._measured.add(number)

    async def _may_start(self, episode: str, work: StepWork) -> bool:
        """Wait for the baselines that it needs first and, if it is held out, for its agent."""
        needs = set(work.needs.get(episode, range(len(work.baselines))))

        def ready() -> bool:
            return needs <= self._measured and not (self._behind and _is_held_out(episode))

        if not ready():
            await workflow.wait_condition(lambda: ready() or self._is_stopping())
        return not self._is_stopping()

    async def _play(self, episode: str, work: StepWork) -> None:
        if not await self._may_start(episode, work):
            return
        run, family = self._plan.ref, work.families.get(episode, "")
        self._playing[workflow_id := episode_workflow_id(self._plan.name, episode)] = False
        self._show_progress(work)
        try:
            if (child := await self._start(episode, family)) is None:
                return
            self._playing[workflow_id] = True
            if self._leases.halted or self._baseline_failed:
                await halt(workflow_id)
            await child
        except ChildWorkflowError as error:
            cause = root_cause(error)
            if failed_with(error, OVER_BUDGET):
                self._over_budget = cause
                await self._leases.stop_booting_ahead()
                return
            if kind_of(error) in _OUTAGES:
                self._outage = cause
            self._failures.append(
                EpisodeFailure(run=run, episode=episode, cause=cause, workflow_id=workflow_id)
            )
        finally:
            del self._playing[workflow_id]
        self._show_progress(work)
        if not self._tripped and self._too_many_failed(work):
            self._tripped = True
            if workflow.cancellation_reason() is None:
                await asyncio.gather(*map(halt, self._playing))
        if self._tripped:
            await self._leases.withdraw()
        elif self._outage:
            await self._leases.stop_booting_ahead()

    async def _start(self, episode: str, family: str) -> Awaitable[EpisodeSummary | None] | None:
        """Start the episode, after any workflow of it that the user has reset. None if halted."""
        while True:
            with suppress(WorkflowAlreadyStartedError):
                return await workflow.start_child_workflow(
                    Episode.run,
                    EpisodeInput(plan=self._plan, episode=episode, rank=self._rank),
                    id=episode_workflow_id(self._plan.name, episode),
                    search_attributes=labels_at_start(self._plan, self._step, family),
                    static_summary=f"{episode}: {family}",
                )
            await workflow.sleep(_RESET_POLL_SECONDS)
            if self._leases.halted:
                return None

    def _show_progress(self, work: StepWork) -> None:
        size, failed = work.size + work.held_out, len(self._failures)
        workflow.set_current_details(
            f"{len(self._playing)} of {size} episodes are under way; {failed} failed."
        )

    def _too_many_failed(self, work: StepWork) -> bool:
        # Counted apart, so that a held-out check cannot change which updates are made.
        held_out = sum(_is_held_out(failure.episode) for failure in self._failures)
        own, share = len(self._failures) - held_out, self._plan.failed_share
        return own > round(share * work.size, 6) or held_out > round(share * work.held_out, 6)


def _is_held_out(episode: str) -> bool:
    return episode.startswith("h")
