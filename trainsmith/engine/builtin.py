"""The built-in engine: torch, on the CPU or CUDA, for any Hugging Face causal model."""

import copy
import random
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from trainsmith.decoding import Decoder
from trainsmith.engine import GenerateRequest, TrainRequest, grpo
from trainsmith.engine.rollouts import Player
from trainsmith.environment import open_environment
from trainsmith.errors import Interrupt, JobFault, never_interrupt
from trainsmith.job import CONFIG
from trainsmith.job_config import JobConfig, parse_job_config
from trainsmith.models import context_length, load_chat, load_model, pick_device
from trainsmith.records import Problem, Training
from trainsmith.sandbox.host import Sandbox
from trainsmith.sequences import Completion


class BuiltinEngine:
    """Does one thing at a time."""

    def __init__(self, sandbox: Sandbox, device: str = "cpu", threads: int = 1) -> None:
        self._sandbox, self._device, self._threads = sandbox, pick_device(device), threads
        self._untrained = lru_cache(maxsize=2)(load_model)
        self._sampling: tuple[object, Decoder] | None = None
        self._interrupt: Interrupt = never_interrupt

    def train(
        self,
        request: TrainRequest,
        weights: Path,
        report: Callable[[Training], None],
        interrupt: Interrupt,
    ) -> Training:
        self.forget()
        job, problems = parse_job_config(request.files.get(CONFIG, ""), request.limits)
        if job is None:
            return Training(fault=problems[0])
        latest = Training()

        def note(progress: Training) -> None:
            nonlocal latest
            latest = progress
            report(progress)

        try:
            model = self._train(job, request, note, interrupt)
        except JobFault as fault:
            return latest.model_copy(update={"fault": Problem.of(fault)})
        safetensors.torch.save_model(model, str(weights))
        return latest

    def generate(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> list[Completion]:
        self._interrupt = interrupt
        wanted = (request.base_model, weights, request.temperature)
        if self._sampling is None or self._sampling[0] != wanted:
            self.forget()
            model = self._fresh(request.base_model)
            if weights is not None:
                safetensors.torch.load_model(model, weights, device=self._device)
            stop_tokens = load_chat(request.base_model).stop_tokens
            decoder = Decoder(model, stop_tokens, request.temperature, lambda: self._interrupt())
            self._sampling = wanted, decoder
        return self._sampling[1].generate(request.prompts)

    def forget(self) -> None:
        self._sampling = None

    def _fresh(self, name: str) -> Any:
        # Fixed, since the order of floating-point sums, and so each sample, depends on it.
        torch.set_num_threads(self._threads)
        return copy.deepcopy(self._untrained(name)).to(self._device)

    def _train(
        self,
        job: JobConfig,
        request: TrainRequest,
        report: Callable[[Training], None],
        interrupt: Interrupt,
    ) -> Any:
        torch.manual_seed(request.seed)
        model = self._fresh(job.base_model)
        if job.seq_len > (positions := context_length(model)):
            message = f"seq_len is over the {positions} tokens that {job.base_model} can hold."
            raise JobFault("over_limit", message, CONFIG)
        if job.lora_rank:
            model = _with_lora(model, job)
        with open_environment(
            self._sandbox,
            request.files,
            request.sandbox,
            seed=request.seed,
            max_rows=request.limits.max_dataset_rows,
            interrupt=interrupt,
        ) as environment:
            rng = random.Random(request.seed)
            player = Player(environment, load_chat(job.base_model), job, request.limits, rng)
            try:
                grpo.train(model, player, report, interrupt)
            except torch.OutOfMemoryError:
                raise JobFault("out_of_memory", "the batch does not fit the GPU.", CONFIG) from None
        return model.merge_and_unload() if job.lora_rank else model


def _with_lora(model: Any, job: JobConfig) -> Any:
    # Imported here, since it adds seconds to a runner's start and most jobs never need it.
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=job.lora_rank,
        lora_alpha=job.lora_alpha,
        lora_dropout=job.lora_dropout,
        target_modules="all-linear",
    )
    return get_peft_model(model, config).eval()
