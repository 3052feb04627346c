"""Trains a job with TRL's `GRPOTrainer` and its own tool loop. Needs the `bench` extra.

The job's tools and reward are called directly, so TRL pays for neither verifiers nor a sandbox.

It uses fused AdamW, the `dapo` loss, unscaled rewards and no reference model, with checkpointing,
logging and saving off. Its micro-batch and cache are the fastest of those tried on one thread.
"""

import functools
import inspect
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from datasets import Dataset, disable_progress_bars
from huggingface_hub import constants
from peft import LoraConfig
from transformers import AutoTokenizer, PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.speed.workloads import Run, Workload
from trainsmith.jobs.stages import RlConfig
from trainsmith.models.loading import load_chat, load_model, locate
from trainsmith.models.tool_calls import CLOSE, OPEN
from trainsmith.sandbox.folders import ENVIRONMENT

# TRL refuses a template that drops a message's calls, as nano's does. Prompts stay the same.
_NANO_CONTENT = "{{ message.content }}"
_NANO_CALLS = "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"


def train(workload: Workload, job: RlConfig, seed: int, questions: Sequence[str]) -> Run:
    """Train the job on `questions`, in order. Only the training loop is timed."""
    # TRL would report its use.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    disable_progress_bars()
    random.seed(seed)
    code: dict[str, Any] = {}
    exec(workload.files[ENVIRONMENT], code)
    environment = code["load_environment"]()
    rows = {row["question"]: row for row in environment.get_dataset()}
    asked = [{key: rows[each][key] for key in ("prompt", "answer")} for each in questions]
    curve: list[float] = []

    def reward(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
        rewards = list(map(code["reward"], completions, answer))
        curve.append(fmean(rewards))
        return rewards

    with tempfile.TemporaryDirectory() as folder:
        trainer = GRPOTrainer(
            load_model(job.base_model),
            reward,
            _settings(workload, job, seed, environment.max_turns, folder),
            Dataset.from_list(asked),
            processing_class=_tokenizer(job.base_model),
            peft_config=_lora(job),
            tools=list(map(_as_trl_tool, environment.tools)),
        )
        schemas = [tool.model_dump() for tool in environment.tool_defs]
        ours = load_chat(job.base_model).prompt(asked[0]["prompt"], schemas)
        if trainer._tokenize_prompts([asked[0]["prompt"]])[0] != [ours]:
            raise RuntimeError("TRL's prompt differs from the engine's")
        trainer.remove_callback(PrinterCallback)
        began = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - began
    mean_length = trainer.state.log_history[-1]["completions/mean_length"]
    return Run(seconds, round(mean_length * job.batch_size * job.max_steps), curve)


def _settings(workload: Workload, job: RlConfig, seed: int, turns: int, folder: str) -> Any:
    return GRPOConfig(
        output_dir=folder,
        seed=seed,
        use_cpu=True,
        bf16=False,
        # The same work.
        max_steps=job.max_steps,
        shuffle_dataset=False,
        num_generations=job.group_size,
        per_device_train_batch_size=workload.micro_batch,
        gradient_accumulation_steps=job.batch_size // workload.micro_batch,
        temperature=job.temperature,
        max_tool_calling_iterations=turns - 1,
        max_completion_length=job.seq_len,
        generation_kwargs={"max_new_tokens": job.max_completion_tokens},
        # The nearest loss: a mean over the batch's tokens, of advantages that are only centred.
        loss_type="dapo",
        scale_rewards="none",
        beta=0.0,
        optim="adamw_torch_fused",
        learning_rate=job.lr,
        lr_scheduler_type="constant",
        weight_decay=job.weight_decay,
        max_grad_norm=job.max_norm,
        # Defaults that would slow it down here.
        activation_checkpointing=False,
        pad_to_multiple_of=None,
        cache_implementation=workload.cache,
        dataloader_pin_memory=False,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def _lora(job: RlConfig) -> Any:
    if not job.lora_rank:
        return None
    return LoraConfig(r=job.lora_rank, lora_alpha=job.lora_alpha, target_modules="all-linear")


def _tokenizer(name: str) -> Any:
    """With the engine's chat template, and a description of its calls for TRL's parser."""
    tokenizer = AutoTokenizer.from_pretrained(locate(name), padding_side="left")
    template = load_chat(name).template
    tokenizer.chat_template = template.replace(_NANO_CONTENT, _NANO_CONTENT + _NANO_CALLS)
    as_function = {"type": "function", "function": "{content}"}
    calls = {"open": OPEN, "close": CLOSE, "repeats": True, "transform": as_function}
    tokenizer.response_template = {
        "defaults": {"role": "assistant"},
        "start_anchor": ["<|assistant|>", "<|im_start|>assistant\n"],
        "fields": {
            "tool_calls": calls | {"content": "json"},
            "content": {"close": tokenizer.eos_token, "content": "text"},
        },
    }
    return tokenizer


def _as_trl_tool(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Errors read as verifiers words them, and each argument has the line that TRL demands."""

    @functools.wraps(tool)
    def call(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except Exception as error:
            return str(error)

    lines = "".join(f"    {name}: {name}\n" for name in inspect.signature(tool).parameters)
    call.__doc__ = f"{tool.__doc__}\n\nArgs:\n{lines}"
    return call
