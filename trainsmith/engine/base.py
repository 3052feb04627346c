"""What both engines share: checking a job, saving its result, and keeping a sampler warm."""

import copy
import math
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch

from trainsmith.config import ComputeConfig
from trainsmith.engine import GenerateRequest, Report, TrainRequest
from trainsmith.engine.checkpoint_folder import CheckpointFolder
from trainsmith.engine.usage import JobUsage
from trainsmith.errors import Interrupt, JobFault, never_interrupt
from trainsmith.jobs.config import JobConfig
from trainsmith.jobs.environment import JobEnvironment, open_environment
from trainsmith.models.loading import context_length, load_model, pick_device
from trainsmith.models.sequences import Completion, Generate
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.retry import RETRY_SECONDS, with_retries
from trainsmith.types import Problem, Training


class TorchEngine(ABC):
    """An `Engine` whose models are torch's. A subclass supplies `_train` and `_sampler`."""

    def __init__(self, sandbox: Sandbox, compute: ComputeConfig | None = None) -> None:
        self._sandbox, self._compute = sandbox, compute or ComputeConfig()
        self._device = pick_device(self._compute.device)
        self._untrained = lru_cache(maxsize=2)(load_model)
        self._sampling: tuple[object, Generate] | None = None
        self._held = ExitStack()
        self._interrupt: Interrupt = never_interrupt

    def train(
        self,
        request: TrainRequest,
        weights: Path,
        report: Report,
        interrupt: Interrupt,
        start: Path | None = None,
        checkpoint: Path | None = None,
    ) -> Training:
        """Train a job and write `weights`, or return the job's own fault. A host's is raised."""
        if checkpoint is None:
            with TemporaryDirectory(dir=weights.parent) as work:
                folder = CheckpointFolder(Path(work), math.inf, request, start)
                return self._train_in(folder, weights, report, interrupt)
        checkpoint.mkdir(mode=0o700, exist_ok=True)
        folder = CheckpointFolder(checkpoint, request.checkpoint_seconds, request, start)
        return self._train_in(folder, weights, report, interrupt)

    def _train_in(
        self, folder: CheckpointFolder, weights: Path, report: Report, interrupt: Interrupt
    ) -> Training:
        self.forget()
        request, start = folder.request, folder.start
        job, problems = request.parse()
        if job is None:
            return Training(fault=problems[0])
        gpu = None if self._device == "cpu" else torch.cuda.get_device_name(self._device)
        latest = Training(gpu=gpu)

        def note(progress: Training) -> None:
            nonlocal latest
            latest = progress.model_copy(update={"gpu": gpu})
            report(latest)

        usage, positions = JobUsage(request.limits), context_length(self._untrained(job.base_model))
        try:
            if any(stage.seq_len > positions for stage in job.stages):
                message = f"seq_len is over the {positions} tokens that {job.base_model} can hold."
                raise JobFault("over_limit", message, CONFIG)
            model = self._train(job, request, usage, start, folder, note, interrupt)
        except JobFault as fault:
            # The step that failed counts too, since later rounds have only what is left.
            spent = {"sampled_tokens": usage.sampled_tokens, "seconds": usage.seconds}
            return latest.model_copy(update={"fault": Problem.of(fault), **spent})
        # A rented pod would bill for the wait, and nobody is there to clear its disk.
        seconds = 0 if self._compute.is_rented else RETRY_SECONDS
        with_retries(partial(_save, model, weights, folder, interrupt), seconds)
        changed = _differs(model, self._untrained(job.base_model))
        return latest.model_copy(update={"weights_changed": changed, "prompts": usage.prompts})

    def generate(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> list[Completion]:
        """Sample a completion for each prompt, keeping the model loaded for the next call."""
        self._interrupt = interrupt
        wanted = (request.base_model, weights, request.temperature)
        if self._sampling is None or self._sampling[0] != wanted:
            self.forget()
            sampler = self._sampler(request, weights, lambda: self._interrupt())
            self._sampling = wanted, self._held.enter_context(sampler)
        try:
            return self._sampling[1](request.prompts)
        except BaseException:
            # It may be what broke, so the next try gets another.
            self.forget()
            raise

    def forget(self) -> None:
        """Drop the sampling model, and every prompt that it has cached."""
        self._sampling = None
        self._held.close()
        if self._device != "cpu":
            torch.cuda.empty_cache()

    @contextmanager
    def _environment(
        self, request: TrainRequest, usage: JobUsage, interrupt: Interrupt, again: bool = False
    ) -> Iterator[JobEnvironment]:
        """If it is loaded `again`, after a checkpoint, that time has been counted already."""
        with open_environment(
            self._sandbox,
            request.files,
            request.sandbox,
            seed=request.seed,
            max_rows=request.limits.max_dataset_rows,
            interrupt=interrupt,
        ) as environment:
            # Counted, or a job could do its work while it loads and seem to be fast.
            usage.add_seconds(0 if usage.running_since or again else environment.load_seconds)
            yield environment
            usage.prompts += environment.prompts

    def _own_copy(self, name: str, weights: Path | None) -> Any:
        """A base model on the CPU, with `weights` if any, which may be changed in place."""
        model = copy.deepcopy(self._frozen(name))
        if weights:
            safetensors.torch.load_model(model, weights)
        return model

    def _frozen(self, name: str) -> Any:
        """An untrained model that takes no more memory. Never change its weights in place."""
        # Fixed, since the order of floating-point sums, and so each sample, depends on it.
        torch.set_num_threads(self._compute.threads_among(1))
        model = self._untrained(name)
        return copy.deepcopy(model, {id(p): torch.nn.Parameter(p.data) for p in model.parameters()})

    @abstractmethod
    def _sampler(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> AbstractContextManager[Generate]:
        """Samples from the request's model at its temperature, during the block."""

    @abstractmethod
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
        """The trained model, with any adapter merged."""


def _save(model: Any, path: Path, folder: CheckpointFolder, interrupt: Interrupt) -> None:
    interrupt()
    # The checkpoint must not be what leaves no room for the result.
    if shutil.disk_usage(path.parent).free < 2 * sum(each.nbytes for each in model.parameters()):
        folder.clear()
    try:
        safetensors.torch.save_model(model, str(path))
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@torch.no_grad()
def _differs(model: Any, base: Any) -> bool:
    """Beyond rounding, since prime-rl saves in bfloat16."""
    trained = dict(model.named_parameters())
    for name, before in base.named_parameters():
        after = trained[name].cpu()
        forms = (before.to(kind).float() for kind in (torch.float32, torch.bfloat16))
        if not any(torch.allclose(after, form, rtol=0, atol=1e-20) for form in forms):
            return True
    return False
