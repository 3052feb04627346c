"""What supervised training and GRPO share: LoRA, the optimizer and its schedule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from trainsmith.engine.usage import diverged
from trainsmith.jobs.stages import StageConfig


class Optimizer:
    """Updates the trainable weights of a model, on the job's schedule."""

    def __init__(self, model: Any, job: StageConfig) -> None:
        self._model, self._job = model, job
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # Only the adapter's dropout: the model's own would make trainer and sampler differ.
        self._dropouts = [m for name, m in model.named_modules() if name.endswith("lora_dropout")]
        decay = job.weight_decay
        self._torch = (
            torch.optim.SGD(self._trained, job.lr, momentum=0.9, nesterov=True, weight_decay=decay)
            if job.optimizer == "sgd"
            else torch.optim.AdamW(self._trained, job.lr, weight_decay=decay, fused=True)
        )

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        """Applies the gradients that the block computes. Raises JobFault if they are not finite."""
        for dropout in self._dropouts:
            dropout.train()
        yield
        for dropout in self._dropouts:
            dropout.eval()
        if not torch.nn.utils.clip_grad_norm_(self._trained, self._job.max_norm).isfinite():
            raise diverged()
        for group in self._torch.param_groups:
            group["lr"] = learning_rate(self._job, number)
        self._torch.step()
        self._torch.zero_grad()

    def state(self) -> dict[str, torch.Tensor]:
        """Its own tensors, not copies, by the number of their weight and their name."""
        state = self._torch.state_dict()["state"]
        return {f"{at}/{name}": value for at, own in state.items() for name, value in own.items()}

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        """Go on from an earlier `state`."""
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            at, name = key.split("/")
            state.setdefault(int(at), {})[name] = value
        self._torch.load_state_dict(self._torch.state_dict() | {"state": state})


def with_lora(model: Any, job: StageConfig) -> Any:
    """The model with a new adapter on each of its linear layers but the output's."""
    # Imported here, since it adds seconds to a runner's start and most jobs never need it.
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=job.lora_rank,
        lora_alpha=job.lora_alpha,
        lora_dropout=job.lora_dropout,
        target_modules="all-linear",
    )
    return get_peft_model(model, config).eval()


def learning_rate(job: StageConfig, step: int) -> float:
    """The learning rate at a step, counted from 0, on prime-rl's schedules."""
    if job.scheduler == "constant":
        return job.lr
    if step < job.warmup_steps:
        share = step / job.warmup_steps
    elif job.scheduler == "linear":
        # The decay's first step is at the full rate, and its last at the least.
        left, falls = job.max_steps - 1 - step, job.decay_steps - 1
        share = min(1.0, left / falls) if falls > 0 else 1.0
    else:
        progress = (step - job.warmup_steps) / (job.max_steps - job.warmup_steps)
        share = (1 + math.cos(math.pi * progress)) / 2
    return job.min_lr + share * (job.lr - job.min_lr)
