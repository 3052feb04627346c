"""The runner's work: one thing at a time, for the holder of the latest lease."""

import asyncio
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from trainsmith.engine import Engine, GenerateRequest, TrainRequest
from trainsmith.errors import Cancelled, PodLost, UsageError
from trainsmith.models.sequences import Completion
from trainsmith.runner import MAX_WAIT_SECONDS, JobStatus
from trainsmith.runner.outputs import JobOutputs
from trainsmith.store.retry import RETRY_SECONDS, current_interrupt
from trainsmith.types import Training

log = structlog.get_logger()

# A rented pod bills for each start of the trainer.
_MOST_RESTARTS = 3


class _Stop(threading.Event):
    def check(self) -> None:
        if self.is_set():
            raise Cancelled


@dataclass
class _Job:
    id: str
    status: JobStatus = field(default_factory=lambda: JobStatus(state="running"))
    stop: _Stop = field(default_factory=_Stop)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Jobs:
    """Runs training jobs and sampling on an engine, one at a time.

    Finished jobs and checkpoints lie in `finished`. Runners that share it find each other's work
    there. A rented pod shares nothing. It loads only its `models`, and keeps one job at a time.
    """

    def __init__(
        self, engine: Engine, finished: Path, drafts: Path, models: Collection[str] | None = None
    ) -> None:
        self._engine, self._models = engine, models
        # Nobody will make room on a rented pod's disk, and it bills while it waits.
        self._outputs = JobOutputs(finished, drafts, 0 if models else RETRY_SECONDS)
        self._samples: tuple[GenerateRequest, asyncio.Future[list[Completion]]] | None = None
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="engine")
        self._lease = 0
        self._sampling = _Stop()
        self._current: _Job | None = None

    def admit(self, lease: int) -> None:
        """Accept a request under `lease`, or raise PodLost if a later lease has begun.

        A new lease ends the last holder's work and wipes its prompts.
        """
        if lease < self._lease:
            raise PodLost(f"lease {lease} is over; this pod now serves lease {self._lease}")
        if lease > self._lease:
            self._lease = lease
            self.stop()
            self._thread.submit(self._engine.forget)

    def reset(self, engine: Engine) -> None:
        """Start over as another pod, whose leases count from 1 again."""
        self.stop()
        self._thread.submit(self._engine.forget)
        self._engine, self._lease = engine, 0

    def stop(self) -> None:
        """Cancel the running job and any sampling. The job's checkpoint stays."""
        self._sampling.set()
        self._sampling, self._samples = _Stop(), None
        if self._current:
            self._current.stop.set()
            self._current = None

    def submit(self, job_id: str, request: TrainRequest) -> JobStatus:
        """Start the job, unless it is running or done."""
        known = self._status(job_id)
        if known and known.state in {"running", "done"}:
            return known
        start = [request.start.base_model] if request.start else []
        self._check_models([*request.limits.base_models, *start])
        self.stop()
        job = self._current = _Job(job_id)
        work = asyncio.get_running_loop().run_in_executor(self._thread, self._train, job, request)
        work.add_done_callback(lambda _: job.ended.set())
        return job.status

    async def status(self, job_id: str, wait_seconds: float) -> JobStatus | None:
        """The job's status, after waiting up to `wait_seconds` for its end.

        None if it is unknown.
        """
        if self._current and self._current.id == job_id:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._current.ended.wait(), wait_seconds)
        return self._status(job_id)

    async def discard(self, job_id: str) -> None:
        """Cancel the job if it is running, and delete what it left."""
        if (job := self._current) and job.id == job_id:
            self.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(job.ended.wait(), MAX_WAIT_SECONDS)
        self._samples = None
        self._outputs.remove(job_id)
        await asyncio.to_thread(self._outputs.remove_checkpoint, job_id)

    def weights(self, job_id: str) -> Path:
        """The path of a finished job's weights."""
        return self._outputs.weights(job_id)

    async def receive(self, job_id: str, offset: int, part: bytes, sha256: str) -> None:
        """Take one part of weights from the store, to train on or to sample from."""
        await asyncio.to_thread(self._outputs.receive, job_id, offset, part, sha256)

    async def generate(
        self, request: GenerateRequest, wait_seconds: float | None
    ) -> list[Completion] | None:
        """Sample replies, or return None after `wait_seconds`.

        The sampling goes on then, and the same request attaches to it.
        """
        self._check_models([request.base_model])
        if self._samples is None or self._samples[0] != request:
            # On the engine's one thread, so never while a job's process is alive.
            work = self._thread.submit(self._generate, request, self._sampling)
            self._samples = request, asyncio.wrap_future(work)
        sampling = self._samples[1]
        if not (await asyncio.wait([sampling], timeout=wait_seconds))[0]:
            return None
        if self._samples and self._samples[1] is sampling:
            self._samples = None
        return sampling.result()

    def _generate(self, request: GenerateRequest, stop: _Stop) -> list[Completion]:
        weights = self._outputs.checked_weights(request.job) if request.job else None
        return self._engine.generate(request, weights, stop.check)

    def _check_models(self, names: Collection[str]) -> None:
        if self._models is not None and not set(names) <= set(self._models):
            raise ValueError(f"this pod loads only {', '.join(self._models)}")

    def _status(self, job_id: str) -> JobStatus | None:
        if training := self._outputs.training(job_id):
            return JobStatus(state="done", training=training)
        job = self._current
        if job is None or job.id != job_id:
            return None
        # One that ended well and has no outputs has had them deleted.
        return None if job.ended.is_set() and job.status.state == "running" else job.status

    def _train(self, job: _Job, request: TrainRequest) -> None:
        def report(training: Training) -> None:
            job.status = JobStatus(state="running", training=training)
            log.info("training_step", job=job.id, step=len(training.losses) + len(training.curve))

        def train(weights: Path) -> Training:
            first = self._outputs.checked_weights(start) if start else None
            folder = self._outputs.checkpoint(job.id)
            return self._engine.train(request, weights, report, job.stop.check, first, folder)

        start = request.start.job if request.start else None
        # For the engine's own events.
        structlog.contextvars.bind_contextvars(job=job.id)
        log.info("training_started", job=job.id)
        current_interrupt.set(job.stop.check)
        try:
            if self._models:
                self._outputs.clear(job.id, start)
            self._outputs.remove_old_checkpoints(but=job.id)
            self._train_with_restarts(job, train)
            self._outputs.remove_checkpoint(job.id)
            log.info("training_finished", job=job.id)
        except Cancelled:
            log.info("training_cancelled", job=job.id)
        except UsageError as error:
            log.warning("training_refused", job=job.id, cause=str(error))
            self._outputs.remove_checkpoint(job.id)
            job.status = JobStatus(state="refused", error=str(error))
        except Exception as error:
            log.exception("training_broke", job=job.id)
            job.status = JobStatus(state="broken", error=f"{type(error).__name__}: {error}")
        finally:
            structlog.contextvars.unbind_contextvars("job")

    def _train_with_restarts(self, job: _Job, train: Callable[[Path], Training]) -> None:
        """A `broken` job costs a rented pod, and with it the checkpoint.

        So one that has saved a checkpoint since its last start goes on from it here.
        """
        for _ in range(_MOST_RESTARTS):
            saved = self._outputs.last_saved(job.id)
            try:
                return self._outputs.add(job.id, train)
            except (Cancelled, UsageError):
                raise
            except Exception as error:
                if self._outputs.last_saved(job.id) in {0, saved}:
                    raise
                log.warning("training_restarted", job=job.id, cause=repr(error)[:2000])
                job.status = JobStatus(state="running")
        return self._outputs.add(job.id, train)
