"""The `eval` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.episodes import open_episode, own
from activities.running import Work, in_thread
from trainsmith.billing.pool_use import spell
from trainsmith.pod_work import score_baseline, score_job
from trainsmith.references import LeasedBaseline, LeasedEpisode
from trainsmith.runs import Run
from trainsmith.store import Store


@dataclass(frozen=True)
class EvalActivities:
    store: Store

    @activity.defn
    async def score_job(self, ref: LeasedEpisode) -> None:
        def score(work: Work) -> None:
            run, episode = open_episode(self.store, ref)
            with spell(run, episode.assignment.step, ref.lease.pod):
                score_job(run, episode, own(ref.lease), work.interrupt)

        await in_thread(score)

    @activity.defn
    async def score_baseline(self, ref: LeasedBaseline) -> None:
        def score(work: Work) -> None:
            run = Run(self.store, ref.baseline.run)
            with spell(run, run.steps_done, ref.lease.pod):
                score_baseline(run, ref.baseline, own(ref.lease), work.interrupt)

        await in_thread(score)
