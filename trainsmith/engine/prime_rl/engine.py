"""Trains a job with prime-rl's `sft` and `rl`, in processes that go when it ends."""

import fcntl
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import structlog
import torch

from trainsmith.config import ComputeConfig
from trainsmith.engine import GenerateRequest, Report, TrainRequest, sft
from trainsmith.engine.base import TorchEngine
from trainsmith.engine.checkpoint_folder import CheckpointFolder
from trainsmith.engine.prime_rl.commands import END_SECONDS, POLL_SECONDS, Command, Commands, log_of
from trainsmith.engine.prime_rl.monitor import Monitor, RlMonitor, SftMonitor
from trainsmith.engine.prime_rl.outputs import Outputs
from trainsmith.engine.prime_rl.packs import ROWS_FOLDER, Packs
from trainsmith.engine.prime_rl.relay import Relay
from trainsmith.engine.prime_rl.render import (
    INFERENCE_SHARE,
    MODEL_FOLDER,
    SHIM_MODULE,
    render_rl,
    render_sft,
    with_checkpoints,
)
from trainsmith.engine.prime_rl.resume import Resume
from trainsmith.engine.prime_rl.sampler import serving
from trainsmith.engine.prime_rl.weights import load_trained, write_model
from trainsmith.engine.usage import JobUsage
from trainsmith.errors import Interrupt
from trainsmith.jobs.config import JobConfig
from trainsmith.jobs.environment import JobEnvironment
from trainsmith.jobs.sft_data import Batch
from trainsmith.jobs.stages import RlConfig, SftConfig, StageConfig
from trainsmith.models.loading import load_chat
from trainsmith.models.sequences import Generate
from trainsmith.sandbox.host import Sandbox
from trainsmith.utils.processes import Child

log = structlog.get_logger()


class PrimeRlEngine(TorchEngine):
    """Trains with prime-rl and samples with its vLLM. Our copy of the model stays off the GPUs."""

    def __init__(self, sandbox: Sandbox, compute: ComputeConfig) -> None:
        # Compiled code is run without a check, and no job can read or write the home.
        self._commands = Commands(sandbox.home.folder("compile-cache"), compute.gpus)
        super().__init__(sandbox, compute)

    def _train(
        self,
        job: JobConfig,
        request: TrainRequest,
        usage: JobUsage,
        start: Path | None,
        folder: CheckpointFolder,
        report: Report,
        interrupt: Interrupt,
    ) -> Any:
        configs: dict[Command, tuple[StageConfig, str]] = {}
        if job.sft:
            packs = Packs(batches := sft.plan(job.sft, request, usage, interrupt))
            configs["sft"] = job.sft, render_sft(job.sft, packs.per_step, packs.length)
        if job.rl:
            configs["rl"] = job.rl, render_rl(job.rl, self._compute.gpus, request.seed)
        with _alone_in(folder.path, request.prime_rl.start_seconds, interrupt):
            resume, model = Resume(folder), self._own_copy(job.base_model, start)
            stages = _Stages(self._commands, resume, model, request, usage, report, interrupt)
            if resume.found:
                usage.restore(resume.found.used)
            # Both are checked first, so that no stage is paid for in vain.
            for command, (stage, config) in configs.items():
                stages.configure(command, stage, config)
            if job.sft:
                self._await_free_gpus()
                stages.sft(job.sft, batches, packs)
            if job.rl:
                self._await_free_gpus()
                again = bool(resume.step_of("rl", job.rl))
                with self._environment(request, usage, interrupt, again) as environment:
                    stages.rl(job.rl, environment)
        return model

    @contextmanager
    def _sampler(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> Iterator[Generate]:
        """The untrained model takes the same way, so that scores differ by the weights alone."""
        name = request.base_model
        with TemporaryDirectory(prefix="trainsmith-eval-") as folder:
            write_model(self._own_copy(name, weights), name, Path(folder, MODEL_FOLDER))
            self._await_free_gpus()
            with serving(self._commands, Path(folder), request, interrupt) as generate:
                yield generate

    def _await_free_gpus(self) -> None:
        """Or memory that something else holds would be blamed on this job."""
        deadline = time.monotonic() + END_SECONDS
        for gpu in range(0 if self._device == "cpu" else self._compute.gpus):
            while (memory := torch.cuda.mem_get_info(gpu))[0] < INFERENCE_SHARE[2] * memory[1]:
                if time.monotonic() > deadline:
                    raise OSError(
                        f"another process holds {1 - memory[0] / memory[1]:.0%} of GPU {gpu}"
                    )
                time.sleep(1)


@dataclass
class _Stages:
    """Trains `model` in place. Each stage gets it whole, since none can start from an adapter."""

    commands: Commands
    resume: Resume
    model: Any
    request: TrainRequest
    usage: JobUsage
    report: Report
    interrupt: Interrupt

    @property
    def work(self) -> Path:
        return self.resume.folder.path

    @property
    def _saves(self) -> bool:
        return math.isfinite(self.resume.folder.seconds)

    def configure(self, command: Command, job: StageConfig, config: str) -> None:
        folder, step = self.work / command, self.resume.step_of(command, job)
        self.resume.keep_only(command, step)
        config = with_checkpoints(config, step) if self._saves else config
        self.commands.configure(command, folder, config)
        # A job that has a checkpoint has passed before.
        if not self.resume.found:
            self.commands.check(
                command, folder, self.request.prime_rl.start_seconds, self.interrupt
            )

    def sft(self, job: SftConfig, batches: Sequence[Batch], packs: Packs) -> None:
        packs.write(self.work / "sft" / ROWS_FOLDER, load_chat(job.base_model), self.interrupt)
        given = job.max_steps, self.request.prime_rl, self.usage, self.resume
        self._run("sft", job, {}, lambda outputs, run: SftMonitor(*given, outputs, run, batches))

    def rl(self, job: RlConfig, environment: JobEnvironment) -> None:
        given = job.max_steps, self.request.prime_rl, self.usage, self.resume
        shutil.copy(Path(__file__).with_name("shim.py"), self.work / "rl" / f"{SHIM_MODULE}.py")
        environment.keep_prompts(self.resume.found.prompts if self.resume.found else ())
        with (
            # Apart, because the path of a socket must be short.
            TemporaryDirectory(prefix="rl-") as temporary,
            closing(Relay(Path(temporary, "shim"), environment, job, self.usage)) as relay,
        ):
            variables = {"TRAINSMITH_SHIM": relay.settings}
            self._run(
                "rl", job, variables, lambda out, run: RlMonitor(*given, out, run, job, relay)
            )

    def _run(
        self,
        command: Command,
        job: StageConfig,
        variables: dict[str, str],
        monitor: Callable[[Outputs, Child], Monitor],
    ) -> None:
        folder, step = self.work / command, self.resume.step_of(command, job)
        outputs = Outputs(log_of(command, folder))
        if step and (found := self.resume.found):
            losses, curve = (self.usage.losses, []) if command == "sft" else ([], found.curve)
            outputs.go_on_from(step, losses, curve)
            log.info("training_resumed", stage=command, step=step)
        if step == job.max_steps:
            self._load_finished(command, job, outputs)
            return
        write_model(self.model, job.base_model, folder / MODEL_FOLDER)
        if self._saves:
            variables = variables | self.resume.install_pacer(command, job, self.model)
        variables = variables | {"PYTHONPATH": str(folder)}
        with self.commands.running(command, folder, variables) as launcher:
            following = monitor(outputs, launcher)
            try:
                weights = following.follow(self.report, self.interrupt)
            except OSError:
                # prime-rl may not have been able to load the checkpoint.
                if step and not following.has_started:
                    self.resume.forget()
                raise
            finally:
                self.usage.pause()
        if weights:
            load_trained(self.model, job, weights)
        ended = outputs.weights(job.max_steps) is not None
        if not self._saves or (ended and self.resume.record(following.saved_at(job.max_steps))):
            self.resume.keep_only(command, job.max_steps)

    def _load_finished(self, command: Command, job: StageConfig, outputs: Outputs) -> None:
        try:
            if (weights := outputs.weights(job.max_steps)) is None:
                raise OSError("the weights of a stage that had ended are gone")
            load_trained(self.model, job, weights)
        except OSError:
            self.resume.forget()
            raise
        # The supervised stage's end would show RL's progress as lost.
        if self.resume.found and self.resume.found.command == command:
            self.report(self.usage.training(outputs.curve, len(outputs.curve)))


@contextmanager
def _alone_in(folder: Path, seconds: float, interrupt: Interrupt) -> Iterator[None]:
    """Waits for any runner that still holds the job, since prime-rl writes in place."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + seconds
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise OSError("another runner on this machine is still training the job")
            interrupt()
            time.sleep(POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)
