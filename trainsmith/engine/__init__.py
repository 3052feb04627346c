"""The engine seam: what a runner uses to train a job and to sample from the result."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from pydantic import Field, field_validator

from trainsmith.config import JobLimits, PrimeRlConfig, RunConfig, SandboxConfig
from trainsmith.errors import Interrupt
from trainsmith.models.sequences import Completion, Prompt
from trainsmith.sandbox.folders import clean_path
from trainsmith.types import Frozen, JobFiles, Training

WEIGHTS_FILE = "model.safetensors"


class TrainRequest(Frozen):
    """All that a pod learns of an episode. Of the task it holds only what any job may read."""

    files: JobFiles
    seed: int
    limits: JobLimits
    sandbox: SandboxConfig
    prime_rl: PrimeRlConfig = PrimeRlConfig()

    @classmethod
    def of(cls, config: RunConfig, files: JobFiles, seed: int) -> Self:
        return cls(
            files=files,
            seed=seed,
            limits=config.job,
            sandbox=config.sandbox,
            prime_rl=config.prime_rl,
        )

    @field_validator("files")
    @classmethod
    def _stay_inside_the_job(cls, files: JobFiles) -> JobFiles:
        return {clean_path(path): text for path, text in files.items()}


class GenerateRequest(Frozen):
    """`job` names trained weights on the pod; without it, the base model answers."""

    base_model: str
    job: str | None = Field(None, pattern=r"^[0-9a-f]+$")
    temperature: float = Field(ge=0)
    prompts: list[Prompt]


class Engine(Protocol):
    def train(
        self,
        request: TrainRequest,
        weights: Path,
        report: Callable[[Training], None],
        interrupt: Interrupt,
    ) -> Training:
        """Write `weights`, or return the job's own fault. A fault of the host is raised."""

    def generate(
        self, request: GenerateRequest, weights: Path | None, interrupt: Interrupt
    ) -> list[Completion]: ...

    def forget(self) -> None:
        """Drop every prompt that `generate` has seen."""
