"""The engine seam: what a runner uses to train a job and to sample from the result."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from pydantic import Field

from trainsmith.config import JobLimits, SandboxConfig
from trainsmith.errors import Interrupt
from trainsmith.records import Frozen, JobFiles, Training
from trainsmith.sequences import Completion, Prompt

WEIGHTS_FILE = "model.safetensors"


class TrainRequest(Frozen):
    """All that a pod learns of an episode. It holds nothing of the task or the eval."""

    files: JobFiles
    seed: int
    limits: JobLimits
    sandbox: SandboxConfig


class GenerateRequest(Frozen):
    """`job` names trained weights on the pod; without it, the base model answers."""

    base_model: str
    job: str | None = Field(None, pattern=r"^[0-9a-f]+$")
    temperature: float = Field(gt=0)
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
