"""The one typed config of a run. Its defaults are the `nano` preset."""

import json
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
# What `endpoint.extra_fields` may set. Each server has its own fields for more or longer replies,
# dearer service or another model, so a list of those to refuse could not keep the cap.
EXTRA_FIELDS = (
    *("reasoning_effort", "reasoning.effort", "reasoning.summary", "reasoning.context"),
    *("reasoning.enabled", "thinking.type", "thinking.budget_tokens"),
    *("chat_template_kwargs.enable_thinking", "chat_template_kwargs.thinking"),
    *("chat_template_kwargs.reasoning_effort", "verbosity", "text.verbosity"),
    *("top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("repeat_penalty", "tool_choice", "parallel_tool_calls"),
    *("provider.require_parameters", "provider.data_collection"),
)
# Too short to be a key.
_WORD, _LITERAL = r"[a-z_]{1,16}", r"true|false|-?(0|[1-9][0-9]{0,8})(\.[0-9]{1,9})?"
UNTRAINED = "untrained"
REFERENCES = (UNTRAINED, *FIXED_JOBS)


class Section(BaseModel):
    """A table of settings. Docstrings and descriptions here are copied into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation != bool:  # noqa: E721
            raise ValueError("true and false are not allowed here")
        return value


class TasksConfig(Section):
    """Which tasks a step plays, and how often."""

    families: tuple[str, ...] = Field(
        ("calc_chain", "multi_hop", "string_pipeline", "ledger", "dispatch"),
        min_length=1,
        description="Names or files, taken in rotation",
    )
    allow_held_out: bool = Field(
        False, description="Whether the agent may train on a held-out family"
    )
    level: Level = Field("small", description="How hard the tasks are")
    variants: Count = Field(
        4, le=10_000, description="Tasks in each family; the nano models know the first 16"
    )
    per_step: Count = Field(5, description="Groups in a step, which has at most 500 episodes")
    group_size: Count = Field(8, description="Episodes in a group")
    min_group_share: Share = Field(
        0.0, description="The share of a group that needs a reward for it to be trained on"
    )
    share_twins: bool = Field(True, description="Whether duplicate jobs reuse a finished result")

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

    every: int = Field(0, ge=0, description="Steps between checks, or 0 for none")
    families: tuple[str, ...] = Field(
        ("triage",), min_length=1, description="The families that they play"
    )
    episodes: Count = Field(16, description="Episodes in a check")

    def episodes_at(self, step: int) -> int:
        """The number of held-out episodes to play after `step` steps."""
        return self.episodes if self.every and step % self.every == 0 else 0


class StudyConfig(Section):
    """What a run is for. `eval`, `teach`, `baseline` and `doctor` set these themselves."""

    kind: Literal["train", "eval", "teach", "baseline"] = Field(
        "train", description="Whether it trains the agent or is a study"
    )
    entrants: tuple[str, ...] = Field(
        (), description="Who writes the jobs: `RUN@CHECKPOINT`, `untrained` or a fixed job"
    )
    variant: int = Field(0, ge=0, description="The task to teach")
    live_check: bool = Field(
        False, description="Whether it tries a trial pod and each way to train"
    )


class FixedJobConfig(Section):
    """The hyperparameters of the `sound` job."""

    steps: Count = Field(6, description="Steps of RL")
    lr: Positive = Field(5e-4, description="Learning rate")
    batch_size: int = Field(32, ge=2, description="Rollouts in a step")
    group_size: int = Field(8, ge=2, description="Rollouts of each question")
    lora_rank: int = Field(0, ge=0, description="LoRA rank, or 0 to train every weight")


class AgentConfig(Section):
    """The model that writes jobs, its training and its limits."""

    policy: Literal["local", "tinker", "openai", "mcp"] = Field(
        "local", description="Where the agent runs; the command `mcp` sets its own"
    )
    model: str = Field(
        "nano-agent", description="A bundled model, a folder, or its Hugging Face or provider's id"
    )
    train: bool = Field(True, description="Whether the agent is updated")
    tokenizer: str = Field("", description="A folder or Hugging Face id, if not the model's own")
    chat_format: ChatName = Field("auto", description="How messages and tool calls are laid out")
    thinking: bool = Field(False, description="Whether it thinks first, in the Qwen formats")
    device: Device = Field("cpu", description="`cpu`, `cuda`, `cuda:N` or `auto`; local only")
    threads: Count = Field(1, description="CPU threads; local only")
    lora_rank: Count = Field(8, description="The adapter's rank")
    lora_alpha: Positive = Field(16, description="The adapter's scale; local only")
    lr: Positive = Field(2e-4, description="Learning rate")
    output_lr: Positive = Field(
        6e-3, description="Learning rate of the output layer's adapter; local only"
    )
    overlap: bool = Field(False, description="Whether the next step starts one update behind")
    clip: float = Field(
        0.2, gt=0, lt=1, description="With overlap, how far the probability ratio may leave 1"
    )
    max_kl: Positive = Field(
        0.05, description="With overlap, the `kl` above which an update is dropped"
    )
    temperature: Positive = Field(1.0, description="For sampling; must be 1 to train on Tinker")
    max_turns: Count = Field(12, le=200, description="Turns in an episode")
    rounds: Count = Field(
        1, le=20, description="Jobs trained in an episode; above 1, the agent sees their results"
    )
    max_attempts: Count = Field(3, description="Submissions in a round")
    max_context_tokens: Count = Field(2048, description="Tokens in an episode")
    max_turn_tokens: Count = Field(640, description="Tokens in one reply")
    max_files: int = Field(32, ge=3, le=256, description="Files in a job")
    max_file_bytes: int = Field(1_000_000, ge=8192, le=4_000_000, description="Bytes in one file")

    @property
    def has_weights(self) -> bool:
        """Whether we hold its checkpoints and tokens. Any other agent gives only messages."""
        return self.policy in {"local", "tinker"}

    @property
    def is_paid(self) -> bool:
        """Whether it is hosted, and so uses a key."""
        return self.policy in {"tinker", "openai"}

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

    run: str = Field("", description="That run's name")
    checkpoint: CheckpointName = Field("head", description="`head`, `best` or a number")
    optimizer: bool = Field(True, description="Whether the optimizer's state comes too")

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
    """Parse `head`, `best` or a number of steps."""
    if re.fullmatch(r"[0-9]{1,6}", text):
        return int(text)
    if text not in {"head", "best"}:
        raise ValueError("a checkpoint is head, best or a number of steps")
    return "head" if text == "head" else "best"


def run_and_checkpoint(text: str) -> tuple[str, CheckpointName]:
    """Parse `RUN@CHECKPOINT`, or `RUN` for its head."""
    run, at, checkpoint = text.partition("@")
    if not run:
        raise ValueError("give a run's name, as in pilot, pilot@best or pilot@5")
    return run, checkpoint_name(checkpoint) if at else "head"


class CheckpointsConfig(Section):
    """Which of the agent's checkpoints are kept, beside the best, and how often a job saves."""

    keep_last: int = Field(0, ge=0, description="This many of the latest, or 0 for all")
    keep_every: int = Field(0, ge=0, description="Also every multiple of this number")
    job_seconds: float = Field(
        60, ge=0, description="The training that a crash may cost a job, or 0 to save every step"
    )


class TinkerConfig(Section):
    """Tinker's prices, in US dollars for a million tokens. By default, those of its list."""

    prefill_price: Price = Field(None, description="For prompts")
    cached_prefill_price: Price = Field(
        None, description="For cached prompts; by default the same as a `prefill_price` of yours"
    )
    sample_price: Price = Field(None, description="For replies")
    train_price: Price = Field(None, description="For training")


class EndpointConfig(Section):
    """An OpenAI-compatible endpoint. Prices are in US dollars for a million tokens."""

    url: str = Field("", description="Such as `https://host/v1`, with no password or query")
    key_variable: str = Field(
        "OPENAI_API_KEY", description="The environment variable with its key, ending in `_API_KEY`"
    )
    api: Literal["chat", "responses"] = Field(
        "chat", description="Chat Completions, or the Responses API for OpenAI's reasoning models"
    )
    extra_fields: tuple[str, ...] = Field(
        (), description="Request fields for reasoning and sampling, such as `reasoning_effort=low`"
    )
    prefill_price: Price = Field(None, description="For prompts")
    cached_prefill_price: Price = Field(None, description="For cached prompts; by default the same")
    sample_price: Price = Field(None, description="For replies")

    def extra_values(self) -> dict[str, Any]:
        """The extra fields by their dotted names."""
        pairs = (field.split("=") for field in self.extra_fields)
        return {name: json.loads(v) if re.fullmatch(_LITERAL, v) else v for name, v in pairs}

    @field_validator("extra_fields")
    @classmethod
    def _cannot_raise_the_cost(cls, fields: tuple[str, ...]) -> tuple[str, ...]:
        for name, _, value in (field.partition("=") for field in fields):
            if name not in EXTRA_FIELDS or not re.fullmatch(f"{_WORD}|{_LITERAL}", value):
                raise ValueError(
                    "write each as name=value, with a word or a number for the value. The names "
                    f"are {', '.join(EXTRA_FIELDS)}"
                )
        return fields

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
    """A job's limits, which the agent is told. An episode's rounds share its tokens and seconds."""

    base_models: tuple[str, ...] = Field(
        ("nano-small", "nano-large"), min_length=1, description="The models that a job may choose"
    )
    max_steps: Count = Field(20, description="Steps of RL")
    max_batch_size: Count = Field(64, description="Rollouts or rows in a step")
    max_seq_len: Count = Field(256, description="Tokens in a rollout or row")
    max_turns: Count = Field(10, description="Turns in a rollout")
    max_sampled_tokens: Count = Field(60_000, description="Tokens sampled in all of RL")
    max_trained_tokens: Count | None = Field(
        None, description="Tokens of supervised training; by default the same"
    )
    max_dataset_rows: Count = Field(20_000, description="Rows in a job's dataset")
    max_seconds: Annotated[float, Field(gt=0, le=72_000)] | None = Field(
        None, description="Training time; required on Runpod"
    )

    @property
    def trained_tokens(self) -> int:
        """The limit on supervised training."""
        return self.max_trained_tokens or self.max_sampled_tokens


class EvalConfig(Section):
    """How a model is scored. A data task is always greedy, and has room for its longest answer."""

    items: Count = Field(200, le=10_000, description="Hidden questions")
    temperature: float = Field(1.0, ge=0, description="For sampling")
    max_turn_tokens: Count = Field(24, description="Tokens in one reply")
    max_context_tokens: Count = Field(256, description="Tokens for one question, with its calls")
    spare_turns: int = Field(
        1, ge=0, description="Turns beyond those that the longest question needs"
    )
    batch_size: Count = Field(200, description="Questions of `max_context_tokens` sampled together")


class RewardConfig(Section):
    """The constants of the agent's reward."""

    validation_weight: Share = Field(0.35, description="For passing the probe")
    quality_weight: Share = Field(0.60, description="For the trained model")
    speed_weight: Share = Field(0.05, description="For using little compute")
    attempt_decay: Share = Field(0.9, description="Multiplies validation for each failed attempt")
    post_weight: Share = Field(0.25, description="Within quality, for the hidden score")
    uplift_weight: Share = Field(0.75, description="Within quality, for the gain")
    no_submission: float = Field(-0.1, description="The reward for submitting nothing")
    speed_in: Literal["tokens", "seconds"] = Field(
        "tokens", description="What the speed term counts"
    )


class SandboxConfig(Section):
    """Limits on a job's own code. The model's time and memory do not count."""

    memory_mb: int = Field(512, ge=64, description="Memory beyond what the process starts with")
    probe_cpu_seconds: Count = Field(5, description="CPU time in one probe")
    train_cpu_seconds: Count = Field(30, description="CPU time in all of training")
    stall_seconds: Positive = Field(60, description="The longest wait for one answer")
    output_bytes: Count = Field(1_000_000, description="Printed output")
    without: tuple[SandboxLayer, ...] = Field(
        (), description="Layers to do without; each command must ask anew"
    )


class ComputeConfig(Section):
    """The pods that train jobs."""

    provider: Literal["local", "runpod"] = Field("local", description="Where pods come from")
    engine: Literal["builtin", "prime-rl"] = Field("builtin", description="What trains the jobs")
    pods: Count = Field(2, le=256, description="Jobs trained at once")
    gpus: int = Field(2, ge=1, le=2, description="GPUs in a pod; 1 is experimental with prime-rl")
    device: Device = Field("cpu", description="`cpu`, `cuda`, `cuda:N` or `auto`")
    threads: int = Field(
        1, ge=0, description="CPU threads in a pod, or 0 to share out the machine's cores"
    )
    schedule: Literal["planned", "first-come"] = Field("planned", description="How jobs get pods")
    lease_seconds: float = Field(120, ge=1, description="How long a lease lasts without renewal")
    idle_seconds: Positive = Field(300, description="The longest that an idle pod is kept")
    boot_seconds: Positive = Field(300, description="How long a pod may take to start")

    @property
    def is_rented(self) -> bool:
        """Whether the pods are paid for by the hour."""
        return self.provider != "local"

    def threads_among(self, runners: int) -> int:
        """The threads for each of that many runners on this machine."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or max(1, (cores or 1) // runners)

    @model_validator(mode="after")
    def _threads_are_known(self) -> Self:
        if self.is_rented and not self.threads:
            raise ValueError("threads cannot be 0 on Runpod, where a pod sees all its host's cores")
        return self

    @model_validator(mode="after")
    def _one_prime_rl_a_machine(self) -> Self:
        if (self.provider, self.engine) == ("local", "prime-rl") and self.pods > 1:
            raise ValueError("prime-rl takes this machine's GPUs and fixed ports; set pods to 1")
        return self


class PrimeRlConfig(Section):
    """When prime-rl counts as hung."""

    start_seconds: Positive = Field(
        900, description="Time for a stage, or the eval's vLLM, to start"
    )
    stall_seconds: Positive = Field(600, description="Time without progress")


class RunpodConfig(Section):
    """The pods that are rented from Runpod."""

    # All have 48 GB, so that whether a job fits does not depend on which it gets.
    gpu_types: tuple[str, ...] = Field(
        ("NVIDIA A40", "NVIDIA RTX A6000", "NVIDIA L40", "NVIDIA L40S"),
        min_length=1,
        max_length=16,
        description="Runpod's ids, the most wanted first",
    )
    max_gpu_price: Positive = Field(
        1.5, description="The most to pay for one GPU, in US dollars an hour"
    )
    cloud: Literal["SECURE", "COMMUNITY"] = Field("SECURE", description="Runpod's tier")
    data_centers: tuple[str, ...] = Field(
        (), max_length=32, description="Runpod's ids, or none for any"
    )
    image: str = Field(
        "",
        pattern=r"^[A-Za-z0-9_./:@-]{0,300}$",
        description="The container image, if not that of the prime-rl which trainsmith runs",
    )
    registry: str = Field("", description="The id of a credential at Runpod, for a private image")
    min_cuda: str = Field(
        "12.9", pattern=r"^\d+\.\d+$", description="The oldest CUDA version of the host's driver"
    )
    disk_gb: Count = Field(100, description="A pod's disk")
    disk_price: float = Field(0.10, ge=0, description="US dollars for a GB and a month")
    eval_seconds: Positive = Field(600, description="Time reserved for a job's eval")
    watchdog_seconds: Positive = Field(900, description="Silence after which a pod deletes itself")
    poll_seconds: Positive = Field(20, description="How often pods are checked")
    max_boot_failures: Count = Field(3, description="Failed boots in a row before buying stops")

    @model_validator(mode="after")
    def _watchdog_is_fed_in_time(self) -> Self:
        if self.watchdog_seconds < 6 * self.poll_seconds:
            raise ValueError("watchdog_seconds must be at least 6 times poll_seconds")
        return self


class BudgetConfig(Section):
    """What a run may spend."""

    usd: Positive | None = Field(
        None, description="The cap, over Runpod and the agent's provider together"
    )


class RetryConfig(Section):
    """How long failing work is tried."""

    heartbeat_seconds: float = Field(
        15, ge=1, description="Silence after which a worker counts as dead"
    )
    attempts: Count = Field(8, description="Tries of each activity")
    # An activity times out after a day, and must give up sooner to report its own cause.
    patience_seconds: Positive = Field(
        21_600, le=72_000, description="The longest wait for a provider or for a first pod"
    )


class BreakerConfig(Section):
    """When a run pauses, because going on would pay for little learning."""

    failed_share: Share = Field(
        0.5, description="More than this share of a step's episodes is `infra_failed`"
    )
    tied_share: Share = Field(
        0.8, description="A step is idle if more than this share of its groups taught nothing"
    )
    tied_steps: Count = Field(3, description="This many steps in a row are idle")


class TrackingConfig(Section):
    """Where each step's figures are sent."""

    wandb: str = Field(
        "",
        pattern=r"^(([A-Za-z0-9_.-]{1,100}/)?[A-Za-z0-9_. -]{1,128})?$",
        description="A Weights & Biases `PROJECT` or `ENTITY/PROJECT`",
    )
    tensorboard: str = Field(
        "", max_length=1000, pattern=r"^[^\x00]*$", description="A folder, relative to the home"
    )


class RunConfig(Section):
    """The settings of a run."""

    preset: str = Field("nano", description="`nano`, `smol` or `cloud`")
    name: str | None = Field(
        None,
        pattern=RUN_NAME_PATTERN,
        description="By default the config file's name, or else the preset's",
    )
    steps: Count = Field(2, le=10_000, description="Steps in all")
    seed: int | None = Field(
        None,
        ge=0,
        lt=2**SEED_BITS,
        description="Random by default; every other seed derives from it",
    )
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
        if self.job.max_seconds is None and self.compute.is_rented:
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
        if self.agent.policy == "mcp" and (kind, self.tasks.group_size) != ("teach", 1):
            raise ValueError("agent.policy: an MCP client plays through `trainsmith mcp`")
        return self

    @property
    def is_paid(self) -> bool:
        """Whether the run rents pods, or uses a hosted agent and so a key."""
        return self.compute.is_rented or self.agent.is_paid

    @property
    def chosen_seed(self) -> int:
        """The seed, which must have been chosen by now."""
        if self.seed is None:
            raise ValueError("the seed is not chosen yet; call with_seed first")
        return self.seed

    def with_seed(self) -> Self:
        """Return the config with a seed: its own, or else a random one."""
        return self if self.seed is not None else self.model_copy(update={"seed": random_seed()})
