"""The one typed config of a run. Its defaults are the `nano` preset."""

import math
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from trainsmith.tasks import Level
from trainsmith.utils.seeds import SEED_BITS, random_seed

RUN_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
# An agent's adapter means nothing under other values of these.
ADAPTER_KEYS = ("agent.policy", "agent.model", "agent.lora_rank", "agent.lora_alpha")
# Temporal advises at most 500 pending children for one workflow.
MAX_EPISODES_PER_STEP = 500
# The entrants of a study that no agent plays.
SFT, SOUND, UNCHANGED = FIXED_JOBS = ("sft", "sound", "unchanged")

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Price = Annotated[float, Field(ge=0)] | None
SandboxLayer = Literal["landlock", "seccomp", "uid"]
ChatName = Literal["auto", "template", "qwen3", "qwen3.5", "qwen3.6"]
CheckpointName = int | Literal["head", "best"]

UNTRAINABLE = (
    "an OpenAI-compatible endpoint cannot be trained: it returns text without the tokens and "
    "logprobs that an update needs, and its weights cannot be changed. "
    "Set agent.train = false to have it play episodes only"
)
UNTRAINED = "untrained"
REFERENCES = (UNTRAINED, *FIXED_JOBS)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation != bool:  # noqa: E721
            raise ValueError("true and false are not allowed here")
        return value


class TasksConfig(Section):
    families: tuple[str, ...] = Field(
        ("calc_chain", "multi_hop", "string_pipeline", "ledger", "dispatch"), min_length=1
    )
    allow_held_out: bool = False
    level: Level = "small"
    variants: Count = Field(4, le=10_000)
    per_step: Count = 5
    group_size: Count = 8
    min_group_share: Share = 0.0
    share_twins: bool = True

    @property
    def group_floor(self) -> int:
        """The fewest rewarded episodes with which a group is trained on."""
        return max(2, math.ceil(round(self.min_group_share * self.group_size, 6)))

    @model_validator(mode="after")
    def _step_fits(self) -> Self:
        if self.per_step * self.group_size > MAX_EPISODES_PER_STEP:
            raise ValueError(f"per_step times group_size is over {MAX_EPISODES_PER_STEP}")
        return self


class HeldOutConfig(Section):
    """Episodes that measure the agent every few steps, and are in no update."""

    every: int = Field(0, ge=0)
    families: tuple[str, ...] = Field(("triage",), min_length=1)
    episodes: Count = 16

    def episodes_at(self, step: int) -> int:
        """How many measure the agent after `step` steps."""
        return self.episodes if self.every and step % self.every == 0 else 0


class StudyConfig(Section):
    """What a run is for. All but `train` leave the agent as it is.

    An entrant is `untrained`, `sft`, `sound`, `unchanged`, or `RUN@CHECKPOINT`.
    """

    kind: Literal["train", "eval", "teach", "baseline"] = "train"
    entrants: tuple[str, ...] = ()
    variant: int = Field(0, ge=0)


class FixedJobConfig(Section):
    """The hyperparameters of the fixed sound job. A `lora_rank` of 0 trains every weight."""

    steps: Count = 6
    lr: Positive = 5e-4
    batch_size: int = Field(32, ge=2)
    group_size: int = Field(8, ge=2)
    lora_rank: int = Field(0, ge=0)


class AgentConfig(Section):
    policy: Literal["local", "tinker", "openai"] = "local"
    model: str = "nano-agent"
    train: bool = True
    tokenizer: str = ""
    chat_format: ChatName = "auto"
    thinking: bool = False
    device: Device = "cpu"
    threads: Count = 1
    lora_rank: Count = 8
    lora_alpha: Positive = 16
    lr: Positive = 2e-4
    output_lr: Positive = 6e-3
    overlap: bool = False
    clip: float = Field(0.2, gt=0, lt=1)
    max_kl: Positive = 0.05
    temperature: Positive = 1.0
    max_turns: Count = Field(12, le=200)
    max_attempts: Count = 3
    max_context_tokens: Count = 2048
    max_turn_tokens: Count = 640
    max_files: int = Field(32, ge=3, le=256)
    max_file_bytes: int = Field(1_000_000, ge=8192, le=4_000_000)

    def room_for_reply(self, used: int) -> int:
        """The most tokens that a reply may have after `used` of the context; 0 if it is full."""
        return max(0, min(self.max_context_tokens - used, self.max_turn_tokens))

    @model_validator(mode="after")
    def _policy_can_do_it(self) -> Self:
        if self.policy == "openai" and self.train:
            raise ValueError(UNTRAINABLE)
        if self.policy == "tinker" and self.train and self.temperature != 1:
            raise ValueError(
                "temperature must be 1 to train on Tinker, whose trainer scores tokens at no other"
            )
        return self


class StartConfig(Section):
    """A warm start: the earlier run whose agent this one begins with."""

    run: str = ""
    checkpoint: CheckpointName = "head"
    optimizer: bool = True

    @field_validator("checkpoint", mode="before")
    @classmethod
    def _named_or_numbered(cls, value: Any) -> CheckpointName:
        return checkpoint_name(str(value))

    @model_validator(mode="after")
    def _names_a_run(self) -> Self:
        if not self.run and self.checkpoint != "head":
            raise ValueError("a checkpoint is set, but not the run to take it from (start.run)")
        return self


def checkpoint_name(text: str) -> CheckpointName:
    if re.fullmatch(r"[0-9]{1,6}", text):
        return int(text)
    if text not in {"head", "best"}:
        raise ValueError("a checkpoint is head, best or a number of steps")
    return "head" if text == "head" else "best"


def run_and_checkpoint(text: str) -> tuple[str, CheckpointName]:
    """From `RUN` for its head, or `RUN@CHECKPOINT`."""
    run, at, checkpoint = text.partition("@")
    if not run:
        raise ValueError("give a run's name, as in pilot, pilot@best or pilot@5")
    return run, checkpoint_name(checkpoint) if at else "head"


class CheckpointsConfig(Section):
    keep_last: int = Field(0, ge=0)
    keep_every: int = Field(0, ge=0)


class TinkerConfig(Section):
    """Prices are in US dollars for a million tokens."""

    prefill_price: Price = None
    cached_prefill_price: Price = None
    sample_price: Price = None
    train_price: Price = None


class EndpointConfig(Section):
    """Prices are in US dollars for a million tokens."""

    url: str = ""
    key_variable: str = "OPENAI_API_KEY"
    prefill_price: Price = None
    cached_prefill_price: Price = None
    sample_price: Price = None

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str) -> str:
        if url and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise ValueError("give a URL such as https://host/v1, with no password or query in it")
        return url

    @field_validator("key_variable")
    @classmethod
    def _names_a_key_of_its_own(cls, name: str) -> str:
        # Its value is sent to the endpoint.
        if not re.fullmatch(r"(?!TINKER_|RUNPOD_|TEMPORAL_)[A-Z0-9_]+_API_KEY", name):
            raise ValueError(
                "name an environment variable that ends in _API_KEY, and is not that of Tinker, "
                "Runpod or Temporal"
            )
        return name


class JobLimits(Section):
    """The hard limits that a task spec states."""

    base_models: tuple[str, ...] = Field(("nano-small", "nano-large"), min_length=1)
    max_steps: Count = 20
    max_batch_size: Count = 64
    max_seq_len: Count = 256
    max_turns: Count = 10
    max_sampled_tokens: Count = 60_000
    max_trained_tokens: Count | None = None
    max_dataset_rows: Count = 20_000
    max_seconds: Annotated[float, Field(gt=0, le=72_000)] | None = None

    @property
    def trained_tokens(self) -> int:
        """The limit on supervised training."""
        return self.max_trained_tokens or self.max_sampled_tokens


class EvalConfig(Section):
    items: Count = Field(200, le=10_000)
    temperature: float = Field(1.0, ge=0)
    max_turn_tokens: Count = 24
    max_context_tokens: Count = 256
    spare_turns: int = Field(1, ge=0)
    batch_size: Count = 200


class RewardConfig(Section):
    validation_weight: Share = 0.35
    quality_weight: Share = 0.60
    speed_weight: Share = 0.05
    attempt_decay: Share = 0.9
    post_weight: Share = 0.25
    uplift_weight: Share = 0.75
    no_submission: float = -0.1
    speed_in: Literal["tokens", "seconds"] = "tokens"


class SandboxConfig(Section):
    memory_mb: int = Field(512, ge=64)
    probe_cpu_seconds: Count = 5
    train_cpu_seconds: Count = 30
    stall_seconds: Positive = 60
    output_bytes: Count = 1_000_000
    without: tuple[SandboxLayer, ...] = ()


class ComputeConfig(Section):
    provider: Literal["local", "runpod"] = "local"
    engine: Literal["builtin", "prime-rl"] = "builtin"
    pods: Count = Field(2, le=256)
    gpus: int = Field(2, ge=1, le=2)
    device: Device = "cpu"
    threads: int = Field(1, ge=0)
    schedule: Literal["planned", "first-come"] = "planned"
    lease_seconds: float = Field(120, ge=1)
    idle_seconds: Positive = 300
    boot_seconds: Positive = 300

    @property
    def trains_sft(self) -> bool:
        """Whether the engine can train a job's `[sft]` table."""
        return self.engine == "builtin"

    def threads_among(self, runners: int) -> int:
        """For each of that many on this machine. With `threads` at 0 they share out its cores."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or max(1, (cores or 1) // runners)

    @model_validator(mode="after")
    def _threads_are_known(self) -> Self:
        if self.provider == "runpod" and not self.threads:
            raise ValueError("threads cannot be 0 on Runpod, where a pod sees all its host's cores")
        return self

    @model_validator(mode="after")
    def _one_prime_rl_a_machine(self) -> Self:
        if (self.provider, self.engine) == ("local", "prime-rl") and self.pods > 1:
            raise ValueError("prime-rl takes this machine's GPUs and fixed ports; set pods to 1")
        return self


class PrimeRlConfig(Section):
    start_seconds: Positive = 900
    stall_seconds: Positive = 600


class RunpodConfig(Section):
    # All have 48 GB, so that whether a job fits does not depend on which it gets.
    gpu_types: tuple[str, ...] = Field(
        ("NVIDIA A40", "NVIDIA RTX A6000", "NVIDIA L40", "NVIDIA L40S"), min_length=1, max_length=16
    )
    max_gpu_price: Positive = 1.5
    cloud: Literal["SECURE", "COMMUNITY"] = "SECURE"
    data_centers: tuple[str, ...] = Field((), max_length=32)
    image: str = Field(
        "ghcr.io/primeintellect-ai/prime-rl:v0.8.0", pattern=r"^[A-Za-z0-9_./:@-]{1,300}$"
    )
    registry: str = ""
    min_cuda: str = Field("12.9", pattern=r"^\d+\.\d+$")
    disk_gb: Count = 100
    disk_price: float = Field(0.10, ge=0)
    eval_seconds: Positive = 600
    watchdog_seconds: Positive = 900
    poll_seconds: Positive = 20
    max_boot_failures: Count = 3

    @model_validator(mode="after")
    def _watchdog_is_fed_in_time(self) -> Self:
        if self.watchdog_seconds < 6 * self.poll_seconds:
            raise ValueError("watchdog_seconds must be at least 6 times poll_seconds")
        return self


class BudgetConfig(Section):
    usd: Positive | None = None


class RetryConfig(Section):
    heartbeat_seconds: float = Field(15, ge=1)
    attempts: Count = 8
    # An activity is given a day, and must end by its own hand to name its cause.
    patience_seconds: Positive = Field(21_600, le=72_000)


class BreakerConfig(Section):
    """When a run pauses, because going on would pay for little learning."""

    failed_share: Share = 0.5
    tied_share: Share = 0.8
    tied_steps: Count = 3


class TrackingConfig(Section):
    """A Weights & Biases project, as PROJECT or ENTITY/PROJECT, and a folder for TensorBoard."""

    wandb: str = Field("", pattern=r"^(([A-Za-z0-9_.-]{1,100}/)?[A-Za-z0-9_. -]{1,128})?$")
    tensorboard: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")


class RunConfig(Section):
    preset: str = "nano"
    name: str | None = Field(None, pattern=RUN_NAME_PATTERN)
    steps: Count = Field(2, le=10_000)
    seed: int | None = Field(None, ge=0, lt=2**SEED_BITS)
    tasks: TasksConfig = TasksConfig()
    held_out: HeldOutConfig = HeldOutConfig()
    study: StudyConfig = StudyConfig()
    fixed_job: FixedJobConfig = FixedJobConfig()
    agent: AgentConfig = AgentConfig()
    start: StartConfig = StartConfig()
    checkpoints: CheckpointsConfig = CheckpointsConfig()
    tinker: TinkerConfig = TinkerConfig()
    endpoint: EndpointConfig = EndpointConfig()
    job: JobLimits = JobLimits()
    eval: EvalConfig = EvalConfig()
    reward: RewardConfig = RewardConfig()
    sandbox: SandboxConfig = SandboxConfig()
    compute: ComputeConfig = ComputeConfig()
    prime_rl: PrimeRlConfig = PrimeRlConfig()
    runpod: RunpodConfig = RunpodConfig()
    budget: BudgetConfig = BudgetConfig()
    retry: RetryConfig = RetryConfig()
    breaker: BreakerConfig = BreakerConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="after")
    def _time_has_a_limit(self) -> Self:
        if self.job.max_seconds is None and self.reward.speed_in == "seconds":
            raise ValueError("job.max_seconds: the speed term needs it, to count seconds")
        if self.job.max_seconds is None and self.compute.provider == "runpod":
            raise ValueError("job.max_seconds: Runpod needs it, or a job's cost has no bound")
        return self

    @model_validator(mode="after")
    def _endpoint_is_named(self) -> Self:
        if self.agent.policy == "openai" and not self.endpoint.url:
            raise ValueError("endpoint.url: the openai policy needs one, such as https://host/v1")
        return self

    @model_validator(mode="after")
    def _held_out_fits(self) -> Self:
        size = self.tasks.per_step * self.tasks.group_size + self.held_out.episodes
        if self.held_out.every and size > MAX_EPISODES_PER_STEP:
            raise ValueError(f"held_out.episodes: a step would have over {MAX_EPISODES_PER_STEP}")
        return self

    @model_validator(mode="after")
    def _study_is_whole(self) -> Self:
        kind, entrants = self.study.kind, self.study.entrants
        wanted = {"eval": self.tasks.group_size, "teach": 1}.get(kind, 0)
        if len(entrants) != wanted or len(set(entrants)) != wanted:
            why = ", one for each member of a group (tasks.group_size)" if kind == "eval" else ""
            raise ValueError(f"study.entrants: {kind} takes {wanted} that differ{why}")
        if kind != "train" and (self.agent.train or self.start.run or self.held_out.every):
            raise ValueError(
                f"study.kind: {kind} needs agent.train = false, and no start.run or held_out.every"
            )
        if kind == "teach" and (self.tasks.per_step, len(self.tasks.families)) != (1, 1):
            raise ValueError("study.kind: teach takes one family, and tasks.per_step = 1")
        if kind == "train" and self.tasks.group_size < 2:
            raise ValueError("tasks.group_size: rewards are compared within a group, so it needs 2")
        if SFT in entrants and not self.compute.trains_sft:
            raise ValueError("study.entrants: the sft job needs compute.engine = builtin")
        return self

    @property
    def is_paid(self) -> bool:
        """Whether the run rents pods, or uses a hosted agent and so a key."""
        return self.compute.provider == "runpod" or self.agent.policy != "local"

    @property
    def chosen_seed(self) -> int:
        if self.seed is None:
            raise ValueError("the seed is not chosen yet; call with_seed first")
        return self.seed

    def with_seed(self) -> Self:
        """Itself if it has a seed; otherwise a copy with a random one."""
        return self if self.seed is not None else self.model_copy(update={"seed": random_seed()})
