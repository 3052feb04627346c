"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.episodes import open_episode
from activities.running import Work, in_thread
from trainsmith.agent.submissions import judge
from trainsmith.job_plan import plan_job
from trainsmith.references import JobPlan, TurnRef
from trainsmith.sandbox.host import Sandbox
from trainsmith.store import Store


@dataclass(frozen=True)
class ProbeActivities:
    store: Store
    sandbox: Sandbox | None

    @activity.defn
    async def probe_job(self, ref: TurnRef) -> JobPlan | bool:
        """False if the job submitted on that turn is not valid."""

        def probe(_: Work) -> JobPlan | bool:
            run, episode = open_episode(self.store, ref)
            return judge(episode, ref.turn, self.sandbox).valid and plan_job(run, episode)

        return await in_thread(probe)
