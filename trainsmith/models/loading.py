"""Finds and loads models by name. The folders beside this file are the bundled ones."""

import hashlib
import json
import math
from functools import cache
from pathlib import Path
from typing import Any

from trainsmith.errors import UsageError
from trainsmith.models.chat import ChatFormat
from trainsmith.utils.seeds import file_sha256

BUNDLED = Path(__file__).parent
# The files of a LoRA adapter, as peft names them.
ADAPTER, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
# Subfolders of an exported adapter: a bundled base model, which is on no hub, and Tinker's files.
BASE_FOLDER, TINKER_FOLDER = "base", "tinker"


def is_bundled(name: str) -> bool:
    """Whether the model comes with trainsmith."""
    return "/" not in name and any((BUNDLED / name).glob("*.safetensors"))


def adapter_base(name: str) -> str | None:
    """The model beneath a bundled one that is only a LoRA adapter."""
    settings = BUNDLED / name / ADAPTER_CONFIG
    if not (is_bundled(name) and settings.is_file()):
        return None
    return str(json.loads(settings.read_text())["base_model_name_or_path"])


def locate(name: str) -> str:
    """A bundled model's folder; otherwise the user's folder or Hugging Face id."""
    if is_bundled(name):
        return str(BUNDLED / name)
    if name == "nano-agent-1":
        raise UsageError(
            f"{name} no longer ships with trainsmith. To put it back, run this in a clone of the "
            f"repository: git archive 9fa07f4:trainsmith/models {name} | tar -x -C {BUNDLED}"
        )
    return str(Path(name).expanduser()) if name.startswith("~") else name


@cache
def fingerprint(name: str) -> str:
    """A hash of a model folder's files, or else the model's id. It keys cached scores."""
    folder = Path(locate(name))
    if not folder.is_dir():
        return name
    whole = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in {".safetensors", ".json", ".jinja"}:
            whole.update(bytes.fromhex(file_sha256(path)))
    return whole.hexdigest()


@cache
def load_tokenizer(name: str) -> Any:
    """The model's tokenizer, loaded once in each process."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(place := locate(adapter_base(name) or name))
        _split_as_published(tokenizer, place)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot load the tokenizer of {name!r}: {error}") from error
    return tokenizer


def _split_as_published(tokenizer: Any, place: str) -> None:
    """transformers 5 gives this class GPT-2's rules, so SmolLM2 loses its rule for digits.

    The model learned with the rules in its own file, and llama.cpp follows those too.
    """
    from tokenizers import Tokenizer
    from transformers import GPT2Tokenizer
    from transformers.utils import cached_file

    if isinstance(tokenizer, GPT2Tokenizer) and (
        path := cached_file(place, "tokenizer.json", _raise_exceptions_for_missing_entries=False)
    ):
        tokenizer.backend_tokenizer.pre_tokenizer = Tokenizer.from_file(path).pre_tokenizer


@cache
def load_chat(name: str, show_examples: bool = True) -> ChatFormat:
    """The model's chat format, built once in each process."""
    try:
        return ChatFormat(load_tokenizer(name), show_examples)
    except ValueError as error:
        raise UsageError(f"cannot use the chat template of {name!r}: {error}") from error


def load_model(name: str) -> Any:
    """Load a model in float32, from safetensors only, since other formats can run code."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    if base := adapter_base(name):
        from peft import PeftModel

        return PeftModel.from_pretrained(load_model(base), locate(name)).merge_and_unload().eval()
    logging.disable_progress_bar()
    try:
        model = AutoModelForCausalLM.from_pretrained(
            locate(name), dtype=torch.float32, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot load the model {name!r}: {error}") from error
    return model.eval()


def untie(model: Any) -> None:
    """Give the output layer weights of its own, if it shares the input embeddings.

    Otherwise merging an adapter of the output layer would change those too.
    """
    import torch

    output = model.get_output_embeddings()
    if output.weight is model.get_input_embeddings().weight:
        output.weight = torch.nn.Parameter(output.weight.detach().clone())
        model.config.tie_word_embeddings = False


def pick_device(device: str) -> str:
    """The torch device for a `device` setting. Raises UsageError if CUDA is wanted and absent."""
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and not torch.cuda.is_available():
        raise UsageError(f"the device is set to {device}, but torch finds no CUDA device here")
    return device


def context_length(model: Any) -> float:
    """The most tokens that a sequence can have; infinite if the model states no limit."""
    return _positions(model.config)


@cache
def model_context(name: str) -> float:
    """The `context_length` of a model that need not be loaded."""
    from transformers import AutoConfig

    return _positions(AutoConfig.from_pretrained(locate(adapter_base(name) or name)))


def _positions(config: Any) -> float:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or math.inf
