"""The built-in engine: torch, on the CPU or CUDA, for any Hugging Face causal model.

Its speed comes from keeping the cache across tool turns, computing a shared prompt once, taking
logits only at sampled tokens, and making no backward pass for a tied group. Llama and Qwen3 also
skip padding. A test compares it with a plain GRPO that does none of it.
"""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from trainsmith.engine import GenerateRequest, Report, TrainRequest, grpo, sft
from trainsmith.engine.base import TorchEngine
from trainsmith.engine.checkpoint_folder import CheckpointFolder
from trainsmith.engine.checkpoints import Checkpoints
from trainsmith.engine.optimizer import with_lora
from trainsmith.engine.rollouts import Collector
from trainsmith.engine.usage import JobUsage, out_of_memory
from trainsmith.errors import Interrupt
from trainsmith.jobs.config import JobConfig
from trainsmith.jobs.stages import StageConfig
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat
from trainsmith.models.projections import training_precision
from trainsmith.models.sequences import Completion, Generate, Prompt


class BuiltinEngine(TorchEngine):
    """Trains a job's `[sft]` stage and then its RL stage, in this process."""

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
        chat, model = load_chat(job.base_model), self._load(job.base_model, start)
        torch.manual_seed(request.seed)
        batches = sft.plan(job.sft, request, usage, interrupt) if job.sft else []
        with closing(Checkpoints(folder, job, usage)) as checkpoints:
            given, in_rl = (report, interrupt, checkpoints), checkpoints.place is not None
            if (first := job.sft) and not in_rl:
                dtype = training_precision(model, supervised=True, is_trained=bool(start))
                model = _trained(
                    model, first, lambda m: sft.train(m, dtype, first, batches, usage, *given)
                )
            if job.rl:
                dtype = training_precision(model, supervised=False, is_trained=bool(start or first))
                with self._environment(request, usage, interrupt, again=in_rl) as environment:
                    rng = random.Random(request.seed)
                    collector = Collector(environment, chat, job.rl, usage, rng)
                    model = _trained(
                        model, job.rl, lambda m: grpo.train(m, dtype, collector, *given)
                    )
        return model

    @contextmanager
    def _sampler(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> Iterator[Generate]:
        model, chat = self._load(request.base_model, weights), load_chat(request.base_model)
        decoder = Decoder(model, chat.stop_tokens, request.temperature, interrupt)
        yield partial(_in_parts_that_fit, decoder)

    def _load(self, name: str, weights: Path | None) -> Any:
        """A base model on the device, with `weights` if any. Never change its weights in place."""
        return (self._own_copy(name, weights) if weights else self._frozen(name)).to(self._device)


def _trained(model: Any, stage: StageConfig, train: Callable[[Any], None]) -> Any:
    """The model after one stage, with any adapter merged. The given weights stay as they are."""
    model = with_lora(model, stage) if stage.lora_rank else copy.deepcopy(model).requires_grad_()
    try:
        train(model)
    except torch.OutOfMemoryError:
        raise out_of_memory() from None
    # Merging writes in place. The copy is made last, when the activations have been freed.
    return copy.deepcopy(model).merge_and_unload() if stage.lora_rank else model


def _in_parts_that_fit(decoder: Decoder, prompts: Sequence[Prompt]) -> list[Completion]:
    """Each prompt has its own random draws, so its sample does not depend on the split."""
    try:
        return decoder.generate(prompts)
    except torch.OutOfMemoryError:
        if len(prompts) < 2:
            raise
    halves = prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :]
    return [completion for half in halves for completion in _in_parts_that_fit(decoder, half)]
