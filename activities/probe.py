"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.access import Access
from activities.episodes import work_on_episode
from activities.running import Work
from trainsmith.episode.validate import judge, plan_job
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import JobPlan, TurnRef
from trainsmith.runs.run import Run
from trainsmith.sandbox.host import Sandbox


@dataclass(frozen=True)
class ProbeActivities:
    access: Access
    sandbox: Sandbox | None

    @activity.defn
    async def probe_job(self, ref: TurnRef) -> JobPlan | bool:
        """False if the job submitted on that turn is not valid."""

        def probe(run: Run, episode: StoredEpisode, _: Work) -> JobPlan | bool:
            return judge(episode, ref.turn, self.sandbox).valid and plan_job(run, episode)

        return await work_on_episode(self.access, ref, probe)
