"""The built-in engine: torch, on the CPU or CUDA, for any Hugging Face causal model."""

import random
from pathlib import Path
from typing import Any

import torch

from trainsmith.engine import TrainRequest, grpo
from trainsmith.engine.base import Report, TorchEngine
from trainsmith.engine.rollouts import Player
from trainsmith.engine.tally import Tally, out_of_memory
from trainsmith.environment import JobEnvironment
from trainsmith.errors import Interrupt
from trainsmith.job_config import JobConfig
from trainsmith.models import load_chat


class BuiltinEngine(TorchEngine):
    def _train(
        self,
        job: JobConfig,
        request: TrainRequest,
        environment: JobEnvironment,
        scratch: Path,
        report: Report,
        interrupt: Interrupt,
    ) -> Any:
        model = self._fresh(job.base_model).to(self._device)
        torch.manual_seed(request.seed)
        if job.lora_rank:
            model = _with_lora(model, job)
        chat, rng = load_chat(job.base_model), random.Random(request.seed)
        player = Player(
            environment, chat, job, Tally(request.limits, environment.load_seconds), rng
        )
        try:
            grpo.train(model, player, report, interrupt)
        except torch.OutOfMemoryError:
            raise out_of_memory() from None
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
