"""The `train` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.episodes import open_episode, own
from activities.running import Work, in_thread
from trainsmith.billing.pool_use import spell
from trainsmith.pod_work import train_job
from trainsmith.records import Training
from trainsmith.references import LeasedEpisode
from trainsmith.store import Store


@dataclass(frozen=True)
class TrainActivities:
    store: Store

    @activity.defn
    async def train_job(self, ref: LeasedEpisode) -> bool:
        """Whether there are weights to score."""

        def train(work: Work) -> bool:
            def report(training: Training) -> None:
                work.progress = {
                    "steps": len(training.losses) + len(training.curve),
                    "rewards": training.curve[-10:],
                    **({"losses": training.losses[-10:]} if training.losses else {}),
                }

            run, episode = open_episode(self.store, ref)
            with spell(run, episode.assignment.step, ref.lease.pod):
                return train_job(run, episode, own(ref.lease), report, work.interrupt)

        return await in_thread(train)
