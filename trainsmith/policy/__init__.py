"""The policy: the agent's model, sampled from and updated by checkpoint.

`local.py` and `tinker/` implement `Policy`, and `factory.py` chooses between them. `endpoint.py`
can only sample, with the help of the `endpoint_*.py` beside it.
"""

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
    """The result of one optimizer step.

    `max_logprob_gap` is the largest difference between sampler and trainer on any token, and `kl`
    is the mean difference. `resumed` says that a provider had to load the optimizer.
    """

    checkpoint: Checkpoint
    max_logprob_gap: float
    kl: float | None = None
    resumed: bool = False


class Policy(Protocol):
    """A model that can be sampled from and trained.

    No call changes a checkpoint, so any of them can be repeated.
    """

    @property
    def chat(self) -> Chat:
        """The format that turns a conversation into this model's tokens."""

    def initialise(self, interrupt: Interrupt = never_interrupt) -> Checkpoint:
        """Make the first checkpoint: a new adapter that changes nothing yet."""

    def copy(self, source: Checkpoint, optimizer: bool, interrupt: Interrupt) -> Checkpoint:
        """Copy another run's checkpoint into this run, where it outlives its source."""

    def sample(self, checkpoint: Checkpoint, prompt: Prompt, interrupt: Interrupt) -> Completion:
        """Sample one reply, with its logprobs."""

    def logprobs(self, checkpoint: Checkpoint, batch: Sequence[Trajectory]) -> list[list[float]]:
        """The trainer's logprobs of each trajectory's sampled tokens."""

    def update(
        self, parent: Checkpoint, batch: Sequence[Trajectory], interrupt: Interrupt
    ) -> Update:
        """One Adam step on the importance-sampling loss, summed over sampled tokens.

        With `agent.overlap` the ratio is clipped, as in PPO.
        """

    def keep(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        """Make a checkpoint permanent. Until then it may expire, as those of failed attempts do."""

    def discard(self, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        """Delete a checkpoint."""

    def export(self, checkpoint: Checkpoint, folder: Path) -> None:
        """Write the adapter into an empty folder, as PEFT reads it."""
