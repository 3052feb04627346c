"""The engine: what a pod's runner uses to train a job and to sample from the result.

`factory` chooses between `builtin` and `prime_rl`, which share `base` and count against a job's
limits in `usage`. The built-in engine trains with `sft` and then with `grpo`, which collects
`rollouts`. It saves `checkpoints` in a `tensor_file`. Both engines save in a `checkpoint_folder`,
at the same `pace`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from pydantic import Field, field_validator

from trainsmith.config import CheckpointsConfig, JobLimits, PrimeRlConfig, RunConfig, SandboxConfig
from trainsmith.errors import Interrupt
from trainsmith.jobs.config import JobConfig, parse_job_config
from trainsmith.models.sequences import Completion, Prompt
from trainsmith.sandbox.folders import CONFIG, clean_path
from trainsmith.types import Frozen, JobFiles, Problem, Training

WEIGHTS_FILE = "model.safetensors"
# In a job's checkpoint folder. It is replaced whole by each checkpoint.
CHECKPOINT_FILE = "latest"

# Called with the training so far, after each step.
Report = Callable[[Training], None]


class Start(Frozen):
    """A trained model that a job goes on from: the job's `name` for it, and the pod's (`job`)."""

    name: str
    base_model: str
    job: str = Field(pattern=r"^[0-9a-f]+$")


class TrainRequest(Frozen):
    """All that a pod learns of an episode. Of the task it holds only what any job may read."""

    files: JobFiles
    seed: int
    limits: JobLimits
    sandbox: SandboxConfig
    prime_rl: PrimeRlConfig = PrimeRlConfig()
    start: Start | None = None
    checkpoint_seconds: float = Field(CheckpointsConfig().job_seconds, ge=0)

    @classmethod
    def of(cls, config: RunConfig, files: JobFiles, seed: int) -> Self:
        """The request to train these files under a run's settings."""
        return cls(
            files=files,
            seed=seed,
            limits=config.job,
            sandbox=config.sandbox,
            prime_rl=config.prime_rl,
            checkpoint_seconds=config.checkpoints.job_seconds,
        )

    def parse(self) -> tuple[JobConfig | None, list[Problem]]:
        """The job's config if it is sound; otherwise None and what is wrong."""
        trained = {self.start.name: self.start.base_model} if self.start else {}
        return parse_job_config(self.files.get(CONFIG, ""), self.limits, trained)

    @field_validator("files")
    @classmethod
    def _stay_inside_the_job(cls, files: JobFiles) -> JobFiles:
        return {clean_path(path): text for path, text in files.items()}


class GenerateRequest(Frozen):
    """A request to sample. `job` names trained weights on the pod; without it, the base model."""

    base_model: str
    job: str | None = Field(None, pattern=r"^[0-9a-f]+$")
    temperature: float = Field(ge=0)
    prompts: list[Prompt]
    prime_rl: PrimeRlConfig = PrimeRlConfig()


class Engine(Protocol):
    """Trains jobs and samples from models, one thing at a time."""

    def train(
        self,
        request: TrainRequest,
        weights: Path,
        report: Report,
        interrupt: Interrupt,
        start: Path | None = None,
        checkpoint: Path | None = None,
    ) -> Training:
        """Train a job and write `weights`, or return the job's own fault. A host's is raised.

        `start` has the weights of the request's own `start`. With a `checkpoint` folder the job is
        saved there as it trains, and goes on from what it finds. The caller removes that folder.
        """

    def generate(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> list[Completion]:
        """Sample a completion for each prompt, from `weights` or else from the base model."""

    def forget(self) -> None:
        """Drop every prompt that `generate` has seen."""
