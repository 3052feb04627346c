"""Downloads an adapter from Tinker, and rewrites it so that PEFT loads it on the base model."""

import json
import math
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import httpx
import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers import AutoConfig, AutoModelForCausalLM

from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.models.loading import ADAPTER, ADAPTER_CONFIG, locate
from trainsmith.policy.tinker.layers import PREFIX, Layer, Pair, find_layers, key

_TENSOR_NAME = re.compile(rf"{re.escape(PREFIX)}(.+)\.lora_[AB]\.weight")
# With any of these, a weight's change is no longer lora_alpha / r * B @ A.
_OTHER_SCALINGS = ("use_rslora", "use_dora", "rank_pattern", "alpha_pattern")
_DOWNLOAD_SECONDS = 120


def convert_to_peft(source: Path, target: Path, base_model: str) -> None:
    """Convert the adapter in `source`, writing both files into the existing `target`, or neither.

    Only the base model's config is read. The unembedding's adapter goes on the output layer alone,
    even where that is tied to the input embeddings. PEFT cannot share a matrix among experts, so a
    mixture's adapter comes out several times larger.
    """
    rank, alpha = _read_scaling(source / ADAPTER_CONFIG)
    pairs = _read_pairs(source / ADAPTER)
    model = _skeleton(base_model)
    layers = _trained_layers(model, pairs, rank, base_model)
    settings = _settings(layers, rank, alpha)
    names = _peft_names(model, settings)
    tensors = {
        key(names[layer.path], side): tensor
        for layer in layers
        for side, tensor in zip("AB", layer.join(pairs), strict=True)
    }
    _write(target, tensors, settings | {"base_model_name_or_path": base_model})


def _read_scaling(path: Path) -> tuple[int, float]:
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TrainsmithError(f"cannot read {path}: {error}") from error
    if not isinstance(settings, dict):
        raise TrainsmithError(f"{path} does not hold a JSON object")
    rank, alpha = settings.get("r"), settings.get("lora_alpha")
    if type(rank) is not int or rank < 1:
        raise TrainsmithError(f"{path}: r must be a positive integer, not {rank!r}")
    if not isinstance(alpha, int | float) or not 0 < alpha < math.inf:
        raise TrainsmithError(f"{path}: lora_alpha must be a positive number, not {alpha!r}")
    for name in _OTHER_SCALINGS:
        if settings.get(name):
            raise TrainsmithError(f"{path} sets {name}, but only plain LoRA can be converted")
    return rank, alpha


def _read_pairs(path: Path) -> dict[str, Pair]:
    try:
        tensors = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise TrainsmithError(f"cannot read {path}: {error}") from error
    pairs = {}
    for found, tensor in tensors.items():
        if not (match := _TENSOR_NAME.fullmatch(found)):
            raise TrainsmithError(f"{path}: {found} is not named as a LoRA matrix")
        if not tensor.is_floating_point() or not tensor.float().isfinite().all():
            raise TrainsmithError(f"{path}: {found} must hold finite floating-point numbers")
        try:
            pair = Pair(tensors[key(match[1], "A")], tensors[key(match[1], "B")])
        except KeyError as error:
            raise TrainsmithError(f"{path} has {found} but lacks {error.args[0]}") from error
        # Two empty matrices stand in for a projection that Tinker did not train.
        if pair.a.numel() or pair.b.numel():
            pairs[match[1]] = pair
    if not pairs:
        raise TrainsmithError(f"{path} holds no LoRA weights")
    return pairs


def _skeleton(name: str) -> Any:
    """The model without its weights. Of a multimodal one, this is the text half."""
    try:
        config = AutoConfig.from_pretrained(locate(name), trust_remote_code=False)
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot load the config of {name!r}: {error}") from error


def _trained_layers(model: Any, pairs: dict[str, Pair], rank: int, base_model: str) -> list[Layer]:
    layers = find_layers(model)
    owners = {name: layer for layer in layers for name in layer.rows}
    for name, pair in pairs.items():
        if name not in owners:
            raise TrainsmithError(f"{base_model} has no layer that can take {key(name, 'A')}")
        if misfit := owners[name].misfit(name, pair, rank):
            raise TrainsmithError(f"the adapter does not fit {base_model} at rank {rank}: {misfit}")
    return [layer for layer in layers if any(name in pairs for name in layer.rows)]


def _settings(layers: Sequence[Layer], rank: int, alpha: float) -> dict[str, Any]:
    parts = {
        layer.path.rpartition(".")[2]: len(layer.rows) for layer in layers if len(layer.rows) > 1
    }
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "inference_mode": True,
        "r": rank,
        "lora_alpha": alpha,
        # A joined layer's alpha grows with its rank, which leaves the scale as it was.
        "rank_pattern": {leaf: rank * count for leaf, count in parts.items()},
        "alpha_pattern": {leaf: alpha * count for leaf, count in parts.items()},
        # Whole paths, since a short name could also match layers that have no weights here.
        "target_modules": [layer.path for layer in layers if not layer.experts] or None,
        "target_parameters": [layer.path for layer in layers if layer.experts] or None,
    }


def _peft_names(model: Any, settings: dict[str, Any]) -> dict[str, str]:
    """PEFT's name for each layer's adapter. It nests those of one module, in its own order."""
    with torch.device("meta"), warnings.catch_warnings():
        # Advice on tied embeddings, meant for whoever loads the adapter.
        warnings.filterwarnings("ignore", message=".*tie_word_embeddings")
        adapted = get_peft_model(model, LoraConfig(**settings)).get_base_model()
    names = {}
    for name, module in adapted.named_modules():
        if isinstance(module, ParamWrapper):
            names[f"{name.replace('.base_layer', '')}.{module.parameter_name}"] = name
        elif isinstance(module, LoraLayer):
            names[name] = name
    return names


def _write(target: Path, tensors: dict[str, torch.Tensor], settings: dict[str, Any]) -> None:
    try:
        # Inside the target, so that the moves are renames and a full disk leaves no half file.
        with tempfile.TemporaryDirectory(dir=target, prefix=".partial-") as folder:
            weights, config = Path(folder, ADAPTER), Path(folder, ADAPTER_CONFIG)
            config.write_text(json.dumps(settings, indent=2) + "\n")
            safetensors.torch.save_file(tensors, weights, {"format": "pt"})
            # safetensors lets only the owner read its file, whatever the umask.
            shutil.copymode(config, weights)
            weights.replace(target / ADAPTER)
            config.replace(target / ADAPTER_CONFIG)
    except (OSError, safetensors.SafetensorError) as error:
        raise TrainsmithError(f"cannot write the adapter to {target}: {error}") from error


def download(links: Mapping[str, str], folder: Path) -> None:
    """Fetch an exported adapter from its signed links.

    It takes only the two files that we know, so that no name from a server becomes a path.
    """
    by_name = {PurePosixPath(name).name: link for name, link in links.items()}
    for name in (ADAPTER_CONFIG, ADAPTER):
        if name not in by_name:
            raise TrainsmithError(f"Tinker's export has no {name}, only {sorted(links)!s:.300}")
        try:
            with (
                httpx.stream(
                    "GET", by_name[name], follow_redirects=True, timeout=_DOWNLOAD_SECONDS
                ) as response,
                (folder / name).open("wb") as file,
            ):
                file.writelines(response.raise_for_status().iter_bytes())
        except httpx.HTTPError as error:
            # The error's own text has the link, which lets anyone download the weights.
            why = (
                error.response.status_code
                if isinstance(error, httpx.HTTPStatusError)
                else type(error).__name__
            )
            raise TrainsmithError(f"cannot download {name} from Tinker ({why})") from None
