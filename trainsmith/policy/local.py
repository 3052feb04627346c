"""The local policy: any Hugging Face causal model, with a LoRA adapter kept in the store."""

import copy
import hashlib
import json
import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers.pytorch_utils import Conv1D
from typing_extensions import override

from trainsmith.config import AgentConfig
from trainsmith.errors import Interrupt, StoreError, UsageError, never_interrupt
from trainsmith.models.chat import Chat
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import (
    ADAPTER,
    ADAPTER_CONFIG,
    context_length,
    load_model,
    pick_device,
    untie,
)
from trainsmith.models.logprobs import Scored, Scorer
from trainsmith.models.sequences import Completion, Prompt, Trajectory
from trainsmith.policy import ADAM_BETAS, ADAM_EPSILON, Policy, Update
from trainsmith.policy.agreement import Agreement
from trainsmith.policy.formats import agent_chat
from trainsmith.runs.records import Checkpoint
from trainsmith.store import Store
from trainsmith.types import FORMAT_VERSION
from trainsmith.utils.seeds import derive_seed

OPTIMIZER = "optimizer.safetensors"


class LocalPolicy(Policy):
    """The policy of a run whose agent is loaded in this process.

    A checkpoint is a PEFT folder, named by its content, with the optimizer's state in it.
    """

    def __init__(self, store: Store, folder: str, config: AgentConfig, seed: int) -> None:
        self._store, self._folder, self._config, self._seed = store, folder, config, seed
        self._lock = threading.Lock()
        self._model = _with_adapter(load_model(config.model), config).to(pick_device(config.device))
        self._merged: tuple[Checkpoint, Any] | None = None

    @property
    @override
    def chat(self) -> Chat:
        return agent_chat(self._config)

    @override
    def initialise(self, interrupt: Interrupt = never_interrupt) -> Checkpoint:
        generator = torch.Generator().manual_seed(derive_seed(self._seed, "adapter"))
        with self._lock, torch.no_grad():
            for name, weight in self._trained().items():
                start = torch.zeros(weight.shape)
                if "lora_A" in name:
                    torch.nn.init.kaiming_uniform_(start, a=math.sqrt(5), generator=generator)
                weight.copy_(start)
            return self._save({})

    @override
    def copy(self, source: Checkpoint, optimizer: bool, interrupt: Interrupt) -> Checkpoint:
        with self._lock:
            moments = self._load(source)
            return self._save(moments if optimizer else {})

    @override
    def sample(self, checkpoint: Checkpoint, prompt: Prompt, interrupt: Interrupt) -> Completion:
        with self._lock:
            if self._merged is None or self._merged[0] != checkpoint:
                self._merged = None
                self._load(checkpoint)
                # Merged, because the adapter's extra layers would double the time of each token.
                self._merged = checkpoint, copy.deepcopy(self._model).merge_and_unload()
            model = self._merged[1]
        torch.set_num_threads(self._config.threads)
        decoder = Decoder(model, self.chat.stop_tokens, self._config.temperature, interrupt)
        return decoder.generate([prompt])[0]

    @override
    def logprobs(self, checkpoint: Checkpoint, batch: Sequence[Trajectory]) -> list[list[float]]:
        with self._lock, torch.no_grad():
            self._load(checkpoint)
            return [
                row.tolist()
                for part in Scorer(self._model).score(batch, self._config.temperature)
                for row in part.logprobs.split([len(t.sampled) for t in part.trajectories])
            ]

    @override
    def update(
        self, parent: Checkpoint, batch: Sequence[Trajectory], interrupt: Interrupt
    ) -> Update:
        with self._lock:
            optimizer = self._optimizer(self._load(parent))
            optimizer.zero_grad()
            agreement = Agreement()
            for part in Scorer(self._model).score(batch, self._config.temperature):
                interrupt()
                agreement.add(part.sampler_logprobs.tolist(), part.logprobs.tolist())
                self._loss(part).backward()
            optimizer.step()
            optimizer.zero_grad()
            moments = {
                f"{name}/{kind}": value
                for name, weight in self._trained().items()
                for kind, value in optimizer.state[weight].items()
            }
            return agreement.of(self._save(moments))

    @override
    def keep(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        """Nothing in the store expires."""

    @override
    def discard(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        for key in self._store.keys(checkpoint.state):
            self._store.delete(key)

    @override
    def export(self, checkpoint: Checkpoint, folder: Path) -> None:
        (folder / ADAPTER).write_bytes(self._checked(checkpoint)[0])
        (folder / ADAPTER_CONFIG).write_bytes(self._read(f"{checkpoint.sampler}/{ADAPTER_CONFIG}"))

    def _loss(self, part: Scored) -> Any:
        ratio, clip = (part.logprobs - part.sampler_logprobs).exp(), self._config.clip
        gain = ratio * part.advantages
        if self._config.overlap:
            gain = torch.minimum(gain, ratio.clamp(1 - clip, 1 + clip) * part.advantages)
        return -gain.sum()

    def _trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: p for name, p in self._model.named_parameters() if p.requires_grad}

    def _optimizer(self, moments: dict[str, torch.Tensor]) -> torch.optim.Optimizer:
        trained = self._trained()
        output = {id(weight) for weight in self._model.get_output_embeddings().parameters()}
        groups = [
            {"params": [p for p in trained.values() if (id(p) in output) == is_output], "lr": lr}
            for is_output, lr in ((False, self._config.lr), (True, self._config.output_lr))
        ]
        optimizer = torch.optim.Adam(groups, betas=ADAM_BETAS, eps=ADAM_EPSILON)
        for key, value in moments.items():
            name, _, kind = key.rpartition("/")
            device = "cpu" if kind == "step" else trained[name].device
            optimizer.state[trained[name]][kind] = value.to(device, copy=True)
        return optimizer

    def _load(self, checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
        """Puts its adapter into the model, and returns its optimizer's moments."""
        torch.set_num_threads(self._config.threads)
        adapter, moments = map(safetensors.torch.load, self._checked(checkpoint))
        set_peft_model_state_dict(self._model, adapter)
        return moments

    def _checked(self, checkpoint: Checkpoint) -> tuple[bytes, bytes]:
        folder = checkpoint.state
        adapter, moments = (self._read(f"{folder}/{name}") for name in (ADAPTER, OPTIMIZER))
        if _content_name(adapter, moments) != folder.rpartition("/")[2]:
            why = f"{ADAPTER} and {OPTIMIZER} do not have the hash that names it"
            raise StoreError(f"{self._store.url(folder)} is damaged: {why}")
        return adapter, moments

    def _read(self, key: str) -> bytes:
        data = self._store.get(key)
        if data is None:
            raise StoreError(f"{self._store.url(key)} is missing")
        return data

    def _save(self, moments: dict[str, torch.Tensor]) -> Checkpoint:
        adapter = get_peft_model_state_dict(self._model, save_embedding_layers=False)
        settings = self._model.peft_config["default"].to_dict()
        settings["base_model_name_or_path"] = self._config.model
        files = {
            ADAPTER: safetensors.torch.save(adapter),
            OPTIMIZER: safetensors.torch.save(moments, {"format_version": str(FORMAT_VERSION)}),
            ADAPTER_CONFIG: json.dumps(settings, indent=2, default=sorted).encode(),
        }
        folder = f"{self._folder}/{_content_name(files[ADAPTER], files[OPTIMIZER])}"
        for file, data in files.items():
            self._store.put(f"{folder}/{file}", data)
        return Checkpoint(state=folder, sampler=folder)


def _content_name(adapter: bytes, moments: bytes) -> str:
    return hashlib.sha256(adapter + moments).hexdigest()[:16]


def _with_adapter(model: Any, config: AgentConfig) -> Any:
    """On every linear layer, and on the output layer, without which a tiny agent does not learn."""
    if config.max_context_tokens > (positions := context_length(model)):
        raise UsageError(f"agent.max_context_tokens: {config.model} holds only {positions} tokens")
    untie(model)
    linear = {
        name.rpartition(".")[2]
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
    }
    settings = LoraConfig(
        r=config.lora_rank,
        lora_alpha=config.lora_alpha,
        target_modules=sorted(linear),
        task_type="CAUSAL_LM",
    )
    return get_peft_model(model, settings).eval()
