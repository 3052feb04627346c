"""The `[prime_rl]` table of a job: the allow-list, its bounds, and the rules between keys.

Aliases are prime-rl's own key names, and defaults are its own defaults. This is an allow-list
because other prime-rl keys import code, run commands or delete folders.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainsmith.config import JobLimits
from trainsmith.job import CONFIG
from trainsmith.records import Problem
from trainsmith.toml_text import key_lines, parse_toml, suggestion

TABLE = "prime_rl"
_LORA = "trainer.model.lora"
_SCHEDULER = "trainer.scheduler"
_SAMPLING = "orchestrator.train.sampling"


class JobConfig(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    base_model: str = Field(alias="model.name")
    max_steps: int = Field(ge=1)
    seq_len: int = Field(2048, ge=1)
    batch_size: int = Field(128, alias="orchestrator.batch_size", ge=2)
    group_size: int = Field(alias="orchestrator.group_size", ge=2)
    max_off_policy_steps: int = Field(8, alias="orchestrator.max_off_policy_steps", ge=0, le=64)
    temperature: float = Field(1.0, alias=f"{_SAMPLING}.temperature", ge=0.01, le=2)
    max_completion_tokens: int | None = Field(
        None, alias=f"{_SAMPLING}.max_completion_tokens", ge=1
    )
    optimizer: Literal["adamw", "sgd"] = Field("adamw", alias="trainer.optim.type")
    lr: float = Field(1e-6, alias="trainer.optim.lr", gt=0, le=1)
    weight_decay: float = Field(0.01, alias="trainer.optim.weight_decay", ge=0, le=1)
    max_norm: float = Field(1.0, alias="trainer.optim.max_norm", gt=0, le=1000)
    scheduler: Literal["constant", "linear", "cosine"] = Field(
        "constant", alias=f"{_SCHEDULER}.type"
    )
    warmup_steps: int = Field(10, alias=f"{_SCHEDULER}.warmup_steps", ge=0)
    decay_steps: int = Field(10, alias=f"{_SCHEDULER}.decay_steps", ge=0)
    min_lr: float = Field(0.0, alias=f"{_SCHEDULER}.min_lr", ge=0, le=1)
    loss: Literal["default"] = Field("default", alias="trainer.loss.type")
    kl_tau: float = Field(1e-3, alias="trainer.loss.kl_tau", ge=0, le=100)
    adv_tau: float = Field(1.0, alias="trainer.loss.adv_tau", ge=0, le=100)
    mask_low: float = Field(0.2, alias="trainer.loss.dppo_mask_low", ge=0, le=1)
    mask_high: float = Field(0.2, alias="trainer.loss.dppo_mask_high", ge=0, le=1)
    lora_rank: int | None = Field(None, alias=f"{_LORA}.rank", ge=1, le=512)
    lora_alpha: float = Field(32.0, alias=f"{_LORA}.alpha", gt=0, le=4096)
    lora_dropout: float = Field(0.0, alias=f"{_LORA}.dropout", ge=0, lt=1)

    def in_effect(self) -> dict[str, Any]:
        """Under prime-rl's dotted keys, without those that it would refuse beside the others."""
        unused = set(_SCHEDULER_TAKES["linear"]) - set(_SCHEDULER_TAKES[self.scheduler])
        if not self.lora_rank:
            unused |= {"lora_alpha", "lora_dropout"}
        return self.model_dump(by_alias=True, exclude=unused, exclude_none=True)


KEYS = {name: field.alias or name for name, field in JobConfig.model_fields.items()}
_WORDS = {KEYS[name] for name in ("base_model", "optimizer", "scheduler", "loss")}
_DEFAULT_LORA_RANK = 16
_SET_BY_US = "trainsmith sets this itself; remove it."
_REFUSALS = {
    "orchestrator.optim": "this has no effect in prime-rl; set trainer.optim.lr.",
    "max_turns": "this never reaches the environment; pass max_turns in environment.py.",
    "orchestrator.token_batch_size": "batches count rollouts; set orchestrator.batch_size.",
    "orchestrator.seq_len": "set seq_len once, at the top of the table.",
    "trainer.seq_len": "set seq_len once, at the top of the table.",
    "orchestrator.train.source": "the environment is always environment.py; remove this.",
    "orchestrator.renderer": _SET_BY_US,
    "weight_broadcast": _SET_BY_US,
    "output_dir": _SET_BY_US,
    "inference": _SET_BY_US,
    "ckpt": _SET_BY_US,
}
_SCHEDULER_TAKES = {
    "constant": (),
    "linear": ("warmup_steps", "decay_steps", "min_lr"),
    "cosine": ("warmup_steps", "min_lr"),
}


def parse_job_config(text: str, limits: JobLimits) -> tuple[JobConfig | None, list[Problem]]:
    """The config if it is sound; otherwise None and what is wrong."""
    try:
        document = parse_toml(text)
    except ValueError as error:
        place = re.search(r"line (\d+)", str(error))
        line = int(place[1]) if place else text.rstrip("\n").count("\n") + 1
        return None, [Problem(cause="bad_toml", message=f"{error}.", file=CONFIG, line=line)]
    lines = key_lines(text)

    def problem(cause: str, key: str, message: str, table: str = f"{TABLE}.") -> Problem:
        parts = f"{table}{key}".split(".")
        enclosing = (".".join(parts[:end]) for end in range(min(len(parts), 8), 0, -1))
        line = next((lines[name] for name in enclosing if name in lines), 1)
        return Problem(cause=cause, message=f"{key[:100]}: {message}", file=CONFIG, line=line)

    problems: list[Problem] = []
    values: dict[str, Any] = {}
    for name, value in document.items():
        key = name.removeprefix(f"{TABLE}.")
        if name == TABLE and value == {}:
            continue
        if key == name:
            problems.append(problem("unknown_key", key, f"keys belong under [{TABLE}].", table=""))
        elif key in KEYS.values():
            values[key] = value if key in _WORDS else _unquoted(value)
        elif not (value == {} and any(known.startswith(f"{key}.") for known in KEYS.values())):
            problems.append(problem("unknown_key", key, _why_refused(key)))
        if key.startswith(_LORA):
            values.setdefault(KEYS["lora_rank"], _DEFAULT_LORA_RANK)
    try:
        config = JobConfig.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            key = str(detail["loc"][0])
            if detail["type"] == "missing":
                problems.append(problem("missing_key", key, "this must be set."))
            else:
                message = f"{detail['msg'].removeprefix('Input ')}, not {detail['input']!r:.40}."
                problems.append(problem("bad_value", key, message))
        return None, problems
    problems += [problem("bad_value", KEYS[name], why) for name, why in _conflicts(config)]
    problems += [problem("over_limit", KEYS[name], why) for name, why in _excesses(config, limits)]
    return (None if problems else config), problems


def _unquoted(value: Any) -> Any:
    """prime-rl takes a number in quotes for that number."""
    if isinstance(value, str) and re.fullmatch(r"[\d_.eE+-]{1,40}", value.strip()):
        with suppress(ValueError):
            return parse_toml(f"number = {value}")["number"]
    return value


def _why_refused(key: str) -> str:
    for name, reason in _REFUSALS.items():
        if f".{name}." in f".{key}.":
            return reason
    return f"this key is not allowed.{suggestion(key, KEYS.values())}"


def _conflicts(config: JobConfig) -> Iterator[tuple[str, str]]:
    if config.batch_size % config.group_size:
        yield "batch_size", f"{config.batch_size} is not a multiple of group_size."
    if (config.max_completion_tokens or 0) > config.seq_len:
        yield "max_completion_tokens", f"this is above seq_len ({config.seq_len})."
    for name in ("warmup_steps", "decay_steps", "min_lr"):
        if name in config.model_fields_set and name not in _SCHEDULER_TAKES[config.scheduler]:
            yield name, f"the {config.scheduler} scheduler does not take this."
    if config.min_lr > config.lr:
        yield "min_lr", "this is above trainer.optim.lr."
    ramps = config.warmup_steps + config.decay_steps
    if config.scheduler == "linear" and not 0 < ramps <= config.max_steps:
        yield "scheduler", f"warmup_steps plus decay_steps must be 1 to max_steps, not {ramps}."
    if config.scheduler == "cosine" and config.warmup_steps >= config.max_steps:
        yield "scheduler", f"warmup_steps ({config.warmup_steps}) must be below max_steps."


def _excesses(config: JobConfig, limits: JobLimits) -> Iterator[tuple[str, str]]:
    if config.base_model not in limits.base_models:
        yield "base_model", f"choose one of {', '.join(limits.base_models)}."
    for name, limit in (
        ("max_steps", limits.max_steps),
        ("batch_size", limits.max_batch_size),
        ("seq_len", limits.max_seq_len),
    ):
        if (value := getattr(config, name)) > limit:
            origin = "" if name in config.model_fields_set else "the default of "
            yield name, f"{origin}{value} is over the limit of {limit}."
