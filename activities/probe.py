"""The `probe` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.running import Work, in_thread
from trainsmith.probe import check_job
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
            run = Run(self.store, ref.run)
            episode = run.episode(ref.episode)
            turn, assignment = episode.turn(ref.turn), episode.assignment
            if stored := turn.verdict.find():
                return stored.valid
            files, seed = turn.applied.read().files, assignment.training_seed
            verdict = check_job(files, run.config, assignment.task, sandbox=self.sandbox, seed=seed)
            return turn.verdict.commit(verdict).valid

        return await in_thread(probe, run=ref.run, episode=ref.episode)
