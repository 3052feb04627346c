"""The runner's work: one thing at a time, for the holder of the latest lease."""

import asyncio
import shutil
import tempfile
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from trainsmith.engine import WEIGHTS_FILE, Engine, GenerateRequest, TrainRequest
from trainsmith.errors import Cancelled, PodLost
from trainsmith.records import Training
from trainsmith.runner import MAX_WAIT_SECONDS, JobStatus
from trainsmith.sequences import Completion
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore

log = structlog.get_logger()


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
    """Finished jobs lie in `finished`. Runners that share it find each other's work there.

    A rented pod shares nothing. It loads only its `models`, and keeps one job at a time.
    """

    def __init__(
        self, engine: Engine, finished: Path, drafts: Path, models: Collection[str] | None = None
    ) -> None:
        self._engine, self._finished, self._drafts, self._models = engine, finished, drafts, models
        self._samples: tuple[GenerateRequest, asyncio.Future[list[Completion]]] | None = None
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="engine")
        self._lease = 0
        self._sampling = _Stop()
        self._current: _Job | None = None

    def admit(self, lease: int) -> None:
        """A new lease ends the last holder's work and wipes its prompts."""
        if lease < self._lease:
            raise PodLost(f"lease {lease} is over; this pod now serves lease {self._lease}")
        if lease > self._lease:
            self._lease = lease
            self.stop()
            self._thread.submit(self._engine.forget)

    def stop(self) -> None:
        self._sampling.set()
        self._sampling, self._samples = _Stop(), None
        if self._current:
            self._current.stop.set()
            self._current = None

    def submit(self, job_id: str, request: TrainRequest) -> JobStatus:
        """Starts the job, unless it is running or done."""
        known = self._status(job_id)
        if known and known.state != "broken":
            return known
        self._check_models(request.limits.base_models)
        self.stop()
        job = self._current = _Job(job_id)
        work = asyncio.get_running_loop().run_in_executor(self._thread, self._train, job, request)
        work.add_done_callback(lambda _: job.ended.set())
        return job.status

    async def status(self, job_id: str, wait_seconds: float) -> JobStatus | None:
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
        shutil.rmtree(self._finished / job_id, ignore_errors=True)

    def weights(self, job_id: str) -> Path:
        path = self._finished / job_id / WEIGHTS_FILE
        if not path.is_file():
            raise FileNotFoundError(f"this pod has no weights of the job {job_id}")
        return path

    async def generate(
        self, request: GenerateRequest, wait_seconds: float | None
    ) -> list[Completion] | None:
        """None if it takes longer. It goes on then, and the same request attaches to it."""
        self._check_models([request.base_model])
        if self._samples is None or self._samples[0] != request:
            weights = self.weights(request.job) if request.job else None
            # On the engine's one thread, so never while a job's process is alive.
            work = self._thread.submit(
                self._engine.generate, request, weights, self._sampling.check
            )
            self._samples = request, asyncio.wrap_future(work)
        sampling = self._samples[1]
        if not (await asyncio.wait([sampling], timeout=wait_seconds))[0]:
            return None
        if self._samples and self._samples[1] is sampling:
            self._samples = None
        return sampling.result()

    def _check_models(self, names: Collection[str]) -> None:
        if self._models is not None and not set(names) <= set(self._models):
            raise ValueError(f"this pod loads only {', '.join(self._models)}")

    def _status(self, job_id: str) -> JobStatus | None:
        if training := _outcome(self._finished / job_id).find():
            return JobStatus(state="done", training=training)
        return self._current.status if self._current and self._current.id == job_id else None

    def _train(self, job: _Job, request: TrainRequest) -> None:
        def report(training: Training) -> None:
            job.status = JobStatus(state="running", training=training)

        log.info("training_started", job=job.id)
        try:
            for left_over in self._finished.iterdir() if self._models else ():
                shutil.rmtree(left_over)
            with tempfile.TemporaryDirectory(dir=self._drafts) as parent:
                (draft := Path(parent, job.id)).mkdir()
                training = self._engine.train(request, draft / WEIGHTS_FILE, report, job.stop.check)
                _outcome(draft).write(training)
                _publish(draft, self._finished / job.id)
            log.info("training_finished", job=job.id)
        except Cancelled:
            log.info("training_cancelled", job=job.id)
        except Exception as error:
            log.exception("training_broke", job=job.id)
            job.status = JobStatus(state="broken", error=f"{type(error).__name__}: {error}")


def _outcome(folder: Path) -> Slot[Training]:
    return Slot(FolderStore(folder), "training.json", Training)


def _publish(draft: Path, place: Path) -> None:
    """One rename, so that a job's folder is whole or absent."""
    try:
        draft.rename(place)
    except OSError:
        if not _outcome(place).find():
            raise
