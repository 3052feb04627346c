"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.running import Work, in_thread
from trainsmith.agent.submissions import judge
from trainsmith.references import TurnRef
from trainsmith.runs import Run
from trainsmith.sandbox.host import Sandbox
from trainsmith.store import Store


@dataclass(frozen=True)
class ProbeActivities:
    store: Store
    sandbox: Sandbox

    @activity.defn
    async def probe_job(self, ref: TurnRef) -> bool:
        """Whether the job submitted on that turn is valid."""

        def probe(_: Work) -> bool:
            return judge(
                Run(self.store, ref.run).episode(ref.episode), ref.turn, self.sandbox
            ).valid

        return await in_thread(probe, run=ref.run, episode=ref.episode)
