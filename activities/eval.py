"""The `eval` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.access import Access
from activities.episodes import paid_for, work_on_episode
from activities.running import Work
from trainsmith.billing.pool_use import record_busy_time
from trainsmith.episode.evaluate import score_baseline, score_best, score_job
from trainsmith.errors import UsageError
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import LeasedBaseline, LeasedEpisode
from trainsmith.runs.run import Run


@dataclass(frozen=True)
class EvalActivities:
    """The activities that score a model on a hidden eval set."""

    access: Access

    @activity.defn
    async def score_job(self, ref: LeasedEpisode) -> None:
        """Stop 4: score the model that a job has trained."""

        def score(run: Run, episode: StoredEpisode, work: Work) -> None:
            with record_busy_time(run, episode.assignment.step, ref.lease.pod):
                score_job(run, episode.round(ref.round), paid_for(run, ref.lease), work.interrupt)

        await work_on_episode(self.access, ref, score)

    @activity.defn
    async def score_best(self, ref: LeasedEpisode) -> None:
        """After the last round: give the hidden eval to the model that is best on dev."""

        def score(run: Run, episode: StoredEpisode, work: Work) -> None:
            with record_busy_time(run, episode.assignment.step, ref.lease.pod):
                score_best(run, episode, paid_for(run, ref.lease), work.interrupt)

        await work_on_episode(self.access, ref, score)

    @activity.defn
    async def score_baseline(self, ref: LeasedBaseline) -> None:
        """Score an untrained base model."""

        def score(run: Run, work: Work) -> None:
            baseline, config = ref.baseline, run.config
            # Either could name a path, and loading a family's file runs it.
            families = (*config.tasks.families, *config.held_out.families)
            if baseline.model not in config.job.base_models or baseline.family not in families:
                raise UsageError(f"{run.name} has no such baseline")
            with record_busy_time(run, ref.step, ref.lease.pod):
                score_baseline(run, baseline, paid_for(run, ref.lease), work.interrupt)

        await self.access.work_on(ref.baseline.run, score)
