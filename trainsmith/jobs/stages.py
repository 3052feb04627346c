"""The two tables of a job's config, `[sft]` and `[prime_rl]`: their keys, defaults and bounds.

Aliases are prime-rl's own key names, and defaults are its own defaults. These are allow-lists
because other prime-rl keys import code, run commands or delete folders.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import override

from trainsmith.config import JobLimits

TRAIN_ROWS = "task/train.jsonl"

_TRAINER_KEYS = {
    "optimizer": "optim.type",
    **{name: f"optim.{name}" for name in ("lr", "weight_decay", "max_norm")},
    "scheduler": "scheduler.type",
    **{name: f"scheduler.{name}" for name in ("warmup_steps", "decay_steps", "min_lr")},
    **{f"lora_{name}": f"model.lora.{name}" for name in ("rank", "alpha", "dropout")},
}
_SFT_KEYS = _TRAINER_KEYS | {name: f"data.{name}" for name in ("batch_size", "seq_len")}
_RL_KEYS = {name: f"trainer.{key}" for name, key in _TRAINER_KEYS.items()}
_RL_KEYS["batch_size"] = "orchestrator.batch_size"
_SAMPLING = "orchestrator.train.sampling"
_SCHEDULER_TAKES = {
    "constant": (),
    "linear": ("warmup_steps", "decay_steps", "min_lr"),
    "cosine": ("warmup_steps", "min_lr"),
}

# A field's name, and what is wrong with its value.
Complaints = Iterator[tuple[str, str]]


class StageConfig(BaseModel):
    """What both tables set: the model, the optimizer, its schedule and LoRA."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)
    table: ClassVar[str]

    base_model: str = Field(alias="model.name")
    max_steps: int = Field(ge=1)
    seq_len: int
    batch_size: int
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = Field(1e-6, gt=0, le=1)
    weight_decay: float = Field(0.01, ge=0, le=1)
    max_norm: float = Field(1.0, gt=0, le=1000)
    scheduler: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: int = Field(10, ge=0)
    decay_steps: int = Field(10, ge=0)
    min_lr: float = Field(0.0, ge=0, le=1)
    lora_rank: int | None = Field(None, ge=1, le=512)
    lora_alpha: float = Field(32.0, gt=0, le=4096)
    lora_dropout: float = Field(0.0, ge=0, lt=1)

    @classmethod
    def toml_keys(cls) -> dict[str, str]:
        """Each field's dotted key within the table."""
        return {name: field.alias or name for name, field in cls.model_fields.items()}

    def in_effect(self) -> dict[str, Any]:
        """The values by prime-rl's dotted keys, less those that it would refuse together."""
        unused = set(_SCHEDULER_TAKES["linear"]) - set(_SCHEDULER_TAKES[self.scheduler])
        if not self.lora_rank:
            unused |= {"lora_alpha", "lora_dropout"}
        return self.model_dump(by_alias=True, exclude=unused, exclude_none=True)

    def conflicts(self) -> Complaints:
        """Values that do not go with each other."""
        for name in ("warmup_steps", "decay_steps", "min_lr"):
            if name in self.model_fields_set and name not in _SCHEDULER_TAKES[self.scheduler]:
                yield name, f"the {self.scheduler} scheduler does not take this."
        if self.min_lr > self.lr:
            yield "min_lr", f"this is above {self.toml_keys()['lr']}."
        ramps = self.warmup_steps + self.decay_steps
        if self.scheduler == "linear" and not 0 < ramps <= self.max_steps:
            yield "scheduler", f"warmup_steps plus decay_steps must be 1 to max_steps, not {ramps}."
        if self.scheduler == "cosine" and self.warmup_steps >= self.max_steps:
            yield "scheduler", f"warmup_steps ({self.warmup_steps}) must be below max_steps."

    def excesses(self, limits: JobLimits) -> Complaints:
        """Values that are over the task's limits."""
        if self.base_model not in limits.base_models:
            yield "base_model", f"choose one of {', '.join(limits.base_models)}."
        for name, limit in (
            ("max_steps", self._most_steps(limits)),
            ("batch_size", limits.max_batch_size),
            ("seq_len", limits.max_seq_len),
        ):
            if (value := getattr(self, name)) > limit:
                origin = "" if name in self.model_fields_set else "the default of "
                yield name, f"{origin}{value} is over the limit of {limit}."

    def _most_steps(self, limits: JobLimits) -> int:
        return limits.max_steps


class SftConfig(StageConfig):
    """Supervised training on the chat rows in `files`. A batch counts rows."""

    model_config = ConfigDict(alias_generator=lambda name: _SFT_KEYS.get(name, name))
    table = "sft"

    # The reader's default is the task's limit, since prime-rl's 128 would leave out most rows.
    seq_len: int = Field(ge=1)
    batch_size: int = Field(128, ge=1)
    files: list[str] = Field([TRAIN_ROWS], alias="data.name", min_length=1, max_length=256)
    data_seed: int = Field(0, alias="data.seed", ge=0)

    def _most_steps(self, limits: JobLimits) -> int:
        # Its steps are small and many, so it is their tokens that are limited.
        return limits.trained_tokens


class RlConfig(StageConfig):
    """GRPO in the job's environment. A batch counts rollouts."""

    model_config = ConfigDict(alias_generator=lambda name: _RL_KEYS.get(name, name))
    table = "prime_rl"

    seq_len: int = Field(2048, ge=1)
    batch_size: int = Field(128, ge=2)
    group_size: int = Field(alias="orchestrator.group_size", ge=2)
    max_off_policy_steps: int = Field(8, alias="orchestrator.max_off_policy_steps", ge=0, le=64)
    temperature: float = Field(1.0, alias=f"{_SAMPLING}.temperature", ge=0.01, le=2)
    max_completion_tokens: int | None = Field(
        None, alias=f"{_SAMPLING}.max_completion_tokens", ge=1
    )
    loss: Literal["default"] = Field("default", alias="trainer.loss.type")
    kl_tau: float = Field(1e-3, alias="trainer.loss.kl_tau", ge=0, le=100)
    adv_tau: float = Field(1.0, alias="trainer.loss.adv_tau", ge=0, le=100)
    mask_low: float = Field(0.2, alias="trainer.loss.dppo_mask_low", ge=0, le=1)
    mask_high: float = Field(0.2, alias="trainer.loss.dppo_mask_high", ge=0, le=1)

    @override
    def conflicts(self) -> Complaints:
        if self.batch_size % self.group_size:
            yield "batch_size", f"{self.batch_size} is not a multiple of group_size."
        if (self.max_completion_tokens or 0) > self.seq_len:
            yield "max_completion_tokens", f"this is above seq_len ({self.seq_len})."
        yield from super().conflicts()
