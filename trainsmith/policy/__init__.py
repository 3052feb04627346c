"""The policy seam: the agent's model, sampled from and updated by checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainsmith.errors import Interrupt, never_interrupt
from trainsmith.models.chat import Chat
from trainsmith.models.sequences import Completion, Prompt, Trajectory
from trainsmith.runs.records import Checkpoint

# Tinker's defaults for RL, so that both policies take the same kind of step.
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.95), 1e-8


@dataclass(frozen=True)
class Update:
    """`max_logprob_gap` is the largest difference between sampler and trainer on any token.

    `kl` is the mean of that difference. `resumed` says that a provider had to load the optimizer.
    """

    checkpoint: Checkpoint
    max_logprob_gap: float
    kl: float | None = None
    resumed: bool = False


class Policy(Protocol):
    """No call changes a checkpoint, so any of them can be repeated."""

    @property
    def chat(self) -> Chat: ...

    def initialise(self, interrupt: Interrupt = never_interrupt) -> Checkpoint: ...

    def copy(self, source: Checkpoint, optimizer: bool, interrupt: Interrupt) -> Checkpoint:
        """Another run's checkpoint as one of this run's, which outlives its source."""

    def sample(
        self, checkpoint: Checkpoint, prompt: Prompt, interrupt: Interrupt
    ) -> Completion: ...

    def logprobs(self, checkpoint: Checkpoint, batch: Sequence[Trajectory]) -> list[list[float]]:
        """The trainer's logprobs of each trajectory's sampled tokens."""

    def update(
        self, parent: Checkpoint, batch: Sequence[Trajectory], interrupt: Interrupt
    ) -> Update:
        """One Adam step on the importance-sampling loss, summed over sampled tokens.

        With `agent.overlap` the ratio is clipped, as in PPO.
        """

    def keep(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        """Until this call a checkpoint may expire, as those of attempts that lost do."""

    def discard(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None: ...

    def export(self, checkpoint: Checkpoint, folder: Path) -> None:
        """Write the adapter into an empty folder, as PEFT reads it."""
