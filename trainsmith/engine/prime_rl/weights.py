"""Puts prime-rl's result into our own copy of the base model. Only safetensors are read."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from trainsmith.engine.usage import diverged
from trainsmith.jobs.stages import RlConfig

_ADAPTER_PREFIX, _DOWN, _UP = "base_model.model.", ".lora_A.weight", ".lora_B.weight"


@torch.no_grad()
def load_trained(model: Any, job: RlConfig, folder: Path) -> None:
    """Load the weights or the adapter in `folder` into `model`.

    The job's code cannot touch these files, so any that do not fit are the host's fault.
    """
    try:
        if job.lora_rank:
            # With LoRA, the files in `folder` itself are the untrained base.
            _merge(model, _tensors(folder / "lora_adapters"), job.lora_alpha / job.lora_rank)
        else:
            _replace(model, _tensors(folder))
    except (RuntimeError, KeyError, safetensors.SafetensorError) as error:
        why = f"{type(error).__name__}: {error!s:.300}"
        raise OSError(f"prime-rl's weights do not fit {job.base_model}: {why}") from None
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise diverged()


def _tensors(folder: Path) -> dict[str, torch.Tensor]:
    files = sorted(folder.glob("*.safetensors"))
    if not files:
        raise OSError(f"prime-rl left no safetensors in {folder.name}")
    for link in (path for path in (folder, *files) if path.is_symlink()):
        raise OSError(f"{link.name} among prime-rl's weights is a link")
    return {name: t for file in files for name, t in safetensors.torch.load_file(file).items()}


def _replace(model: Any, tensors: dict[str, torch.Tensor]) -> None:
    outcome = model.load_state_dict(tensors, strict=False)
    # A tied output layer is no parameter of its own, and prime-rl may leave it out.
    missing = set(outcome.missing_keys) & {name for name, _ in model.named_parameters()}
    if wrong := sorted(missing.union(outcome.unexpected_keys)):
        raise KeyError(wrong[0])


def _merge(model: Any, adapter: dict[str, torch.Tensor], scale: float) -> None:
    parameters = dict(model.named_parameters())
    for layer in {name.removesuffix(_DOWN).removesuffix(_UP) for name in adapter}:
        change = adapter[layer + _UP].float() @ adapter[layer + _DOWN].float()
        parameters[f"{layer.removeprefix(_ADAPTER_PREFIX)}.weight"].add_(change, alpha=scale)
