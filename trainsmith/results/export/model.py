"""Writes a trained model as a Hugging Face folder that transformers 4 and 5 and llama.cpp read."""

import json
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from trainsmith.errors import TrainsmithError
from trainsmith.models.loading import load_chat, load_tokenizer, locate
from trainsmith.models.tool_template import preceded, quoted, with_calls

EXPORTED_WEIGHTS = "model.safetensors"

_DEFAULT_SYSTEM = """
{%- if not messages or messages[0]["role"] != "system" -%}
  {%- set messages = [{"role": "system", "content": <TEXT>}] + messages -%}
{%- endif -%}
"""


def write_model(
    folder: Path,
    base_model: str,
    weights: Path,
    *,
    system: str | None,
    temperature: float,
    max_new_tokens: int,
    exported: bool = False,
) -> None:
    """Fills the empty `folder` with `base_model`, its tensors replaced by those in `weights`.

    The chat template supplies `system` unless the caller sends a system message. A `temperature`
    of 0 is greedy decoding. `exported` weights were written by this function, and are copied.
    """
    model = _without_weights(base_model)
    if exported:
        shutil.copyfile(weights, folder / EXPORTED_WEIGHTS)
    else:
        _write_weights(folder, base_model, model, weights)
    _write_config(folder, base_model, type(model).__name__, temperature, max_new_tokens)
    _write_tokenizer(folder, base_model)
    template = _chat_template(base_model, system)
    (folder / "chat_template.jinja").write_bytes(template.encode(errors="replace"))
    _write_generation_config(folder, base_model, temperature, max_new_tokens)


def _without_weights(base_model: str) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(locate(base_model)))


def _write_weights(folder: Path, base_model: str, model: Any, weights: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import load_file
    from transformers.utils import logging

    logging.disable_progress_bar()
    # Tied tensors are stored once, under any one of their names.
    tied = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        tied[id(tensor)].append(name)
    try:
        tensors = load_file(weights)
        for names in tied.values():
            if stored := [name for name in names if name in tensors]:
                tensors |= dict.fromkeys(names, tensors[stored[0]])
        model.load_state_dict(tensors, assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise TrainsmithError(f"the weights are not those of {base_model}: {error}") from error
    model.tie_weights()
    # The base's sampling settings are replaced, and transformers refuses to save odd ones.
    model.generation_config = type(model.generation_config)()
    try:
        model.save_pretrained(folder)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors makes its files private, which would shut out a server run by another user.
    for path in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", path)


def _write_config(
    folder: Path, base_model: str, architecture: str, temperature: float, max_new_tokens: int
) -> None:
    """Starts from the base's own file, since transformers 5 drops keys that 4 needs."""
    from transformers import PreTrainedConfig

    config, _ = PreTrainedConfig.get_config_dict(locate(base_model))
    config = {key: value for key, value in config.items() if not key.startswith("_")}
    config["architectures"] = [architecture]
    config |= {"dtype": "float32", "torch_dtype": "float32"}
    # The pipeline of transformers 4 puts its own defaults above those of the generation config.
    piped = {"max_new_tokens": max_new_tokens, "temperature": temperature or 1.0}
    config["task_specific_params"] = {"text-generation": piped}
    # transformers 4 ignores `rope_parameters`, and would silently use its default theta.
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" in rope:
        config["rope_theta"] = rope.pop("rope_theta")
        if rope.get("rope_type", "default") != "default":
            config["rope_scaling"] = rope
    _write_json(folder / "config.json", config)


def _write_tokenizer(folder: Path, base_model: str) -> None:
    """Saves the rules that training used, under the class that takes them as they are."""
    tokenizer = load_tokenizer(base_model)
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    # A prompt is the template's text and nothing more, so no program may add a token to it.
    rules |= {"post_processor": None, "padding": None, "truncation": None}
    _write_json(folder / "tokenizer.json", rules)
    special = tokenizer.special_tokens_map
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{name: token for name, token in special.items() if isinstance(token, str)},
        "add_bos_token": False,
        "add_eos_token": False,
        "clean_up_tokenization_spaces": False,
        # transformers 4 would add `token_type_ids`, which `generate` refuses.
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": tokenizer.model_max_length,
    }
    _write_json(folder / "tokenizer_config.json", settings)


def _chat_template(base_model: str, system: str | None) -> str:
    template = with_calls(load_chat(base_model).template)
    if "enable_thinking" in template:
        # As in training. It is not a mere default, since llama-server always sends a value.
        template = preceded(template, "{%- set enable_thinking = false -%}")
    if system is not None:
        template = preceded(template, _DEFAULT_SYSTEM.replace("<TEXT>", quoted(system)))
    return template


def _write_generation_config(
    folder: Path, base_model: str, temperature: float, max_new_tokens: int
) -> None:
    stop_tokens = sorted(load_chat(base_model).stop_tokens)
    padding = load_tokenizer(base_model).pad_token_id
    # Greedy is "sample the top token". llama.cpp ignores `do_sample = false`, the pipeline of
    # transformers 4 overrides it, and with `top_k` beside it that release cannot save the model.
    sampling = {"temperature": temperature, "top_k": 0} if temperature else {"top_k": 1}
    settings = {
        "do_sample": True,
        **sampling,
        # llama.cpp's defaults would cut off the unlikely tokens.
        "top_p": 1.0,
        "min_p": 0.0,
        "max_new_tokens": max_new_tokens,
        "eos_token_id": stop_tokens,
        "pad_token_id": stop_tokens[0] if padding is None else padding,
    }
    _write_json(folder / "generation_config.json", settings)


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
