"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.access import Access
from activities.episodes import work_on_episode
from activities.running import Work
from trainsmith.episode.validate import validate_job
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import CheckedJob, TurnRef
from trainsmith.runs.run import Run
from trainsmith.sandbox.host import Sandbox


@dataclass(frozen=True)
class ProbeActivities:
    """The activity that runs a job's code briefly, in a sandbox."""

    access: Access
    sandbox: Sandbox | None

    @activity.defn
    async def probe_job(self, ref: TurnRef) -> CheckedJob:
        """Stop 2: check the job that a turn submitted."""

        def probe(run: Run, episode: StoredEpisode, _: Work) -> CheckedJob:
            return validate_job(run, episode, ref.turn, self.sandbox)

        return await work_on_episode(self.access, ref, probe)
