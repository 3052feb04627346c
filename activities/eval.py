"""The `eval` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.running import Work, in_thread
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
            run = Run(self.store, ref.run)
            score_job(run, run.episode(ref.episode), ref.lease, work.interrupt)

        await in_thread(score, run=ref.run, episode=ref.episode)

    @activity.defn
    async def score_baseline(self, ref: LeasedBaseline) -> None:
        def score(work: Work) -> None:
            run = Run(self.store, ref.baseline.run)
            score_baseline(run, ref.baseline, ref.lease, work.interrupt)

        await in_thread(score, run=ref.baseline.run)
