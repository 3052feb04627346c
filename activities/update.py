"""The `update` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.access import Access
from activities.policies import Policies
from activities.running import Work
from trainsmith.billing.pool_use import take_reading
from trainsmith.loop.checkpoints import retain
from trainsmith.loop.update import update_agent
from trainsmith.loop.warm_start import start_agent
from trainsmith.runs.messages import StepRef, StepSummary
from trainsmith.runs.records import Checkpoint
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean


@dataclass(frozen=True)
class UpdateActivities:
    """The activities that make the agent's checkpoints."""

    access: Access
    policies: Policies

    @activity.defn
    async def initialise_agent(self, ref: str) -> None:
        """Make the first checkpoint if there is none, and see that the latest one is kept."""

        def initialise(run: Run, work: Work) -> None:
            if not (agent := run.config.agent).has_weights:
                run.first_checkpoint.commit(Checkpoint(state=agent.model, sampler=agent.model))
                return
            policy = self.policies.of(run)
            start_agent(run, policy, work.interrupt)
            retain(run, policy, work.interrupt)

        await self.access.work_on(ref, initialise)

    @activity.defn
    async def update_agent(self, ref: StepRef) -> StepSummary:
        """Make a step's GRPO update, and drop the checkpoints that are no longer wanted."""

        def update(run: Run, work: Work) -> StepSummary:
            policy = self.policies.of(run) if run.config.agent.train else None
            record = update_agent(run, ref.step, policy, work.interrupt)
            take_reading(run, ref.step, "closed")
            if policy:
                retain(run, policy, work.interrupt)
            rewards = [r.reward for r in run.results(ref.step) if r.reward is not None]
            return StepSummary(
                episodes=len(rewards),
                mean_reward=mean(rewards),
                updated=record.updated,
            )

        return await self.access.work_on(ref.run, update)
