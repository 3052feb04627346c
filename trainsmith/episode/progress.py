"""How far a job in training has come, and how long it has left."""

import time

from trainsmith.jobs.config import JobConfig
from trainsmith.runs.records import JobProgress, Measure
from trainsmith.types import Training


class JobClock:
    """Times one job's steps from the reports that it sees. Each stage is timed on its own."""

    def __init__(self, job: JobConfig) -> None:
        self._job = job
        self._first: dict[str, tuple[float, int]] = {}

    def progress(self, training: Training) -> JobProgress | None:
        """None until a step has ended."""
        if training.curve and self._job.rl:
            return self._of("reward", training.curve, self._job.rl.max_steps)
        if training.losses and self._job.sft:
            return self._of("loss", list(training.losses), self._job.sft.max_steps)
        return None

    def _of(self, measure: Measure, values: list[float | None], steps: int) -> JobProgress:
        now, step = time.monotonic(), len(values)
        since, first_step = self._first.setdefault(measure, (now, step))
        left = (now - since) / (step - first_step) * (steps - step) if step > first_step else None
        return JobProgress(
            measure=measure, step=step, steps=steps, value=values[-1], seconds_left=left
        )
