"""One episode, in five stops. Each is one activity, which calls one module of trainsmith/episode/.

1. `agent_turn` (agent/turns.py): the agent writes the job.
2. `probe_job` (validate.py): the job is checked. If it is not valid, the agent goes on.
3. `train_job` (train.py): the job trains a small model on a leased pod.
4. `score_job` (evaluate.py): that model is scored, under the same lease.
5. `grade_episode` (grade.py): the score becomes the agent's reward.

A job that is never valid, or that takes a finished duplicate's result, skips stops 3 and 4.

With several rounds, stops 1 to 4 repeat. Stop 4 then scores on the dev items, and `give_feedback`
(feedback.py) tells the agent. `score_best` gives the best model the hidden eval before stop 5.

An episode may begin before its baselines are measured. It waits at the first stop that reads them.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    FailureError,
    is_cancelled_exception,
)

from activities.agent import AgentActivities
from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.probe import ProbeActivities
from activities.train import TrainActivities
from trainsmith.runs.messages import (
    TURN_SIGNAL,
    BaselineWait,
    CheckedJob,
    EpisodeFailure,
    EpisodeInput,
    EpisodeRef,
    EpisodeSummary,
    Lease,
    LeaseAnswer,
    LeasedEpisode,
    RoundRef,
    TurnEnd,
    TurnRef,
)
from workflows.calls import UNMEASURED, call, failed_with, root_cause
from workflows.labels import EpisodeLabels
from workflows.leasing import GRANT_SIGNAL, HALT_SIGNAL, Halted, Leases

T = TypeVar("T")

# To its step, and from it.
WAITING_SIGNAL, MEASURED_SIGNAL = "waiting_for_baselines", "baselines_measured"
# Episodes under way go before new ones, so that pods get their first jobs early.
_FIRST_TURN_PRIORITY, _LATER_TURN_PRIORITY = 4, 2


@workflow.defn
class Episode:
    """Plays one episode. A bad job is a result; only our own fault or a provider's is a failure."""

    @workflow.init
    def __init__(self, given: EpisodeInput) -> None:
        info = workflow.info()
        # Only to be passed on: a reset replays the old events, so no branch may depend on it.
        rerun = given.retry or info.run_id != info.first_execution_run_id
        self._ref: dict[str, Any] = {
            "run": given.plan.ref,
            "episode": given.episode,
            "rerun": rerun,
        }
        self._plan, self._retry = given.plan, given.plan.retry
        self._leases = Leases(given.plan, given.rank, rerun)
        self._labels = EpisodeLabels(given.plan)
        self._turn = self._round = 0
        self._turn_sent = self._measured = False

    @workflow.run
    async def run(self, given: EpisodeInput) -> EpisodeSummary | None:
        """Return the episode's result, or None if it was halted and is to go on later."""
        try:
            await (self._play_rounds() if self._plan.rounds > 1 else self._play_once())
            return await self._grade()
        except Halted:
            self._labels.halted()
            return None
        except FailureError as error:
            if is_cancelled_exception(error):
                raise
            await self._leases.need_no_pod()
            await self._record_failed_rerun(error)
            raise self._labels.failed(error) from None

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        """Receive the pool's answer to a request for a pod."""
        self._leases.answered(answer)

    @workflow.signal(name=HALT_SIGNAL)
    def halt(self) -> None:
        """Begin no more work. A turn or a job under way is finished, since it is paid for."""
        self._leases.halted = True

    @workflow.signal(name=TURN_SIGNAL)
    def turn_sent(self) -> None:
        """Learn that an MCP client has stored a turn."""
        self._turn_sent = True

    @workflow.signal(name=MEASURED_SIGNAL)
    def baselines_measured(self) -> None:
        """Learn that the baselines for which it waits are in the store."""
        self._measured = True

    async def _with_baselines(self, work: Callable[[], Awaitable[T]], to_grade: bool = False) -> T:
        """Do `work`. If it lacks a baseline, wait until the step has that, and do it again."""
        try:
            return await work()
        except ActivityError as error:
            if not (failed_with(error, UNMEASURED) and await self._tell_step(to_grade)):
                raise
        self._labels.waiting_for_baselines()
        await workflow.wait_condition(lambda: self._measured or self._leases.halted)
        if not self._measured:
            raise Halted
        return await work()

    async def _tell_step(self, to_grade: bool) -> bool:
        """Return False if it has no open step, as in a rerun, so that nobody would answer."""
        self._measured = False
        if (parent := workflow.info().parent) is None:
            return False
        wait = BaselineWait(episode=self._ref["episode"], to_grade=to_grade)
        step = workflow.get_external_workflow_handle(parent.workflow_id)
        try:
            await step.signal(WAITING_SIGNAL, wait)
        except ApplicationError:
            return False
        return True

    async def _play_once(self) -> None:
        job = await self._write_job()
        if job.needs_training:
            self._labels.waiting_for_pod()
            await self._leases.on_a_pod(self._train_and_score, job.size)
        else:
            await self._leases.need_no_pod()

    async def _play_rounds(self) -> None:
        """Each round has a lease of its own, so no pod is held while the agent thinks."""
        retry, goes_on = self._retry, True
        while goes_on and (job := await self._write_job()).valid:
            if job.needs_training:
                self._labels.waiting_for_pod()
                await self._leases.on_a_pod(self._train_and_score, job.size, again=True)
            ref = RoundRef(**self._ref, round=self._round)
            summary = self._labels.giving_feedback(self._round)
            goes_on = await self._with_baselines(
                partial(call, Bookkeeping.give_feedback, ref, "trainsmith", retry, summary)
            )
            self._round += 1
        if await call(Bookkeeping.close_rounds, EpisodeRef(**self._ref), "trainsmith", retry):
            await self._leases.on_a_pod(self._score_best)
        else:
            await self._leases.need_no_pod()

    async def _write_job(self) -> CheckedJob:
        """Stops 1 and 2, until a job is valid, or the agent stops or can go no further."""
        job, attempts = CheckedJob(valid=False), 0
        while self._turn < self._plan.max_turns:
            if self._leases.halted:
                raise Halted
            ref, self._turn_sent = TurnRef(**self._ref, turn=self._turn), False
            if (end := await self._take_turn(ref, attempts + 1)) == "waiting":
                self._labels.waiting_for_client()
                await workflow.wait_condition(lambda: self._turn_sent or self._leases.halted)
                continue
            self._turn += 1
            if end == "submitted":
                attempts += 1
                summary = self._labels.checking(attempts)
                job = await call(ProbeActivities.probe_job, ref, "probe", self._retry, summary)
            if (
                job.valid
                or end in {"out_of_context", "stopped"}
                or attempts == self._plan.max_attempts
            ):
                break
        return job

    async def _take_turn(self, ref: TurnRef, attempt: int) -> TurnEnd:
        queue, summary = self._plan.agent_queue, self._labels.writing(ref.turn, attempt)
        priority = _LATER_TURN_PRIORITY if ref.turn else _FIRST_TURN_PRIORITY
        report = await self._with_baselines(
            lambda: call(
                AgentActivities.agent_turn, ref, queue, self._retry, summary, priority=priority
            )
        )
        self._labels.note_turn(ref.turn, report.calls)
        return report.end

    async def _train_and_score(self, lease: Lease) -> None:
        """Stops 3 and 4. They share a lease, since the weights stay on the pod."""
        ref, retry = LeasedEpisode(**self._ref, round=self._round, lease=lease), self._retry
        summary = self._labels.training(lease.pod)
        if await call(TrainActivities.train_job, ref, "train", retry, summary, await_cancel=True):
            summary = self._labels.scoring(lease.pod)
            await call(EvalActivities.score_job, ref, "eval", retry, summary)

    async def _score_best(self, lease: Lease) -> None:
        ref, summary = LeasedEpisode(**self._ref, lease=lease), self._labels.scoring_best(lease.pod)
        await call(EvalActivities.score_best, ref, "eval", self._retry, summary)

    async def _grade(self) -> EpisodeSummary:
        """Stop 5."""
        ref, summary = EpisodeRef(**self._ref), self._labels.grading()
        result = await self._with_baselines(
            lambda: call(Bookkeeping.grade_episode, ref, "trainsmith", self._retry, summary),
            to_grade=True,
        )
        self._labels.ended(result)
        return result

    async def _record_failed_rerun(self, error: FailureError) -> None:
        workflow_id = workflow.info().workflow_id
        failure = EpisodeFailure(**self._ref, cause=root_cause(error), workflow_id=workflow_id)
        await call(Bookkeeping.fail_rerun, failure, "trainsmith", self._retry)
