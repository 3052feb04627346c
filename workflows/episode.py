"""One episode: the agent writes a job, the job trains a model, and the model is scored."""

from temporalio import workflow

from activities.agent import AgentActivities
from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.probe import ProbeActivities
from activities.train import TrainActivities
from trainsmith.references import (
    EpisodeInput,
    EpisodeRef,
    EpisodeSummary,
    Lease,
    LeaseAnswer,
    LeasedEpisode,
    TurnRef,
)
from workflows.calls import call
from workflows.leasing import GRANT_SIGNAL, Halted, Leases

HALT_SIGNAL = "halt"
# Episodes under way go before new ones, so that pods get their first jobs early.
_FIRST_TURN_PRIORITY, _LATER_TURN_PRIORITY = 4, 2


@workflow.defn
class Episode:
    """It fails only through our fault or a provider's. A bad job is a result like any other."""

    @workflow.init
    def __init__(self, given: EpisodeInput) -> None:
        self._plan, self._id = given.plan, given.episode
        self._leases = Leases(given.plan)

    @workflow.run
    async def run(self, given: EpisodeInput) -> EpisodeSummary | None:
        """None if it was halted. The next workflow of this episode goes on from what it stored."""
        try:
            if await self._write_valid_job():
                await self._leases.on_a_pod(self._train_and_score)
        except Halted:
            return None
        ref = EpisodeRef(run=self._plan.name, episode=self._id)
        return await call(Bookkeeping.grade_episode, ref, "trainsmith", self._plan.retry)

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        self._leases.answered(answer)

    @workflow.signal(name=HALT_SIGNAL)
    def halt(self) -> None:
        """A turn or a job under way is finished, since it is paid for."""
        self._leases.halted = True

    async def _write_valid_job(self) -> bool:
        plan, attempts = self._plan, 0
        for turn in range(plan.max_turns):
            if self._leases.halted:
                raise Halted
            ref = TurnRef(run=plan.name, episode=self._id, turn=turn)
            end = await call(
                AgentActivities.agent_turn,
                ref,
                plan.agent_queue,
                plan.retry,
                summary=f"turn {turn + 1}",
                priority=_LATER_TURN_PRIORITY if turn else _FIRST_TURN_PRIORITY,
            )
            if end == "submitted":
                attempts += 1
                summary = f"attempt {attempts}"
                if await call(ProbeActivities.probe_job, ref, "probe", plan.retry, summary=summary):
                    return True
            if end == "out_of_context" or attempts == plan.max_attempts:
                break
        return False

    async def _train_and_score(self, lease: Lease) -> None:
        """Under one lease, since the weights stay on the pod."""
        ref = LeasedEpisode(run=self._plan.name, episode=self._id, lease=lease)
        retry, pod = self._plan.retry, lease.pod
        if await call(
            TrainActivities.train_job, ref, "train", retry, summary=pod, await_cancel=True
        ):
            await call(EvalActivities.score_job, ref, "eval", retry, summary=pod)
