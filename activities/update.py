"""The `update` queue."""

from dataclasses import dataclass
from statistics import fmean

from temporalio import activity

from activities.policies import Policies
from activities.running import Work, in_thread
from trainsmith.references import StepRef, StepSummary
from trainsmith.runs import Run
from trainsmith.store import Store
from trainsmith.updating import update_agent


@dataclass(frozen=True)
class UpdateActivities:
    store: Store
    policies: Policies

    @activity.defn
    async def initialise_agent(self, name: str) -> None:
        def initialise(_: Work) -> None:
            run = Run(self.store, name)
            if run.first_checkpoint.find() is None:
                run.first_checkpoint.commit(self.policies.of(run).initialise())

        await in_thread(initialise, run=name)

    @activity.defn
    async def update_agent(self, ref: StepRef) -> StepSummary:
        def update(work: Work) -> StepSummary:
            run = Run(self.store, ref.run)
            record = update_agent(run, ref.step, self.policies.of(run), work.interrupt)
            rewards = [r.reward for r in run.results(ref.step) if r.reward is not None]
            return StepSummary(
                episodes=len(rewards),
                mean_reward=fmean(rewards) if rewards else None,
                updated=record.checkpoint != record.parent,
            )

        return await in_thread(update, run=ref.run, step=ref.step)
