"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.episodes import open_episode
from activities.running import Work, in_thread
from trainsmith.agent.submissions import judge
from trainsmith.references import TurnRef
from trainsmith.sandbox.host import Sandbox
from trainsmith.store import Store


@dataclass(frozen=True)
class ProbeActivities:
    store: Store
    sandbox: Sandbox | None

    @activity.defn
    async def probe_job(self, ref: TurnRef) -> bool:
        """Whether the job submitted on that turn is valid."""

        def probe(_: Work) -> bool:
            return judge(open_episode(self.store, ref)[1], ref.turn, self.sandbox).valid

        return await in_thread(probe)
