"""The policy seam: the agent's model, sampled from and updated by checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from trainsmith.chat import ChatFormat
from trainsmith.errors import Interrupt
from trainsmith.records import Checkpoint
from trainsmith.runs import Run
from trainsmith.sequences import Completion, Prompt, Trajectory


@dataclass(frozen=True)
class Update:
    """`max_logprob_gap` is the largest difference between sampler and trainer on any token."""

    checkpoint: Checkpoint
    max_logprob_gap: float


class Policy(Protocol):
    """No call changes a checkpoint, so any of them can be repeated."""

    @property
    def chat(self) -> ChatFormat: ...

    def initialise(self) -> Checkpoint: ...

    def sample(
        self, checkpoint: Checkpoint, prompt: Prompt, interrupt: Interrupt
    ) -> Completion: ...

    def logprobs(self, checkpoint: Checkpoint, batch: Sequence[Trajectory]) -> list[list[float]]:
        """The trainer's logprobs of each trajectory's sampled tokens."""

    def update(
        self, parent: Checkpoint, batch: Sequence[Trajectory], interrupt: Interrupt
    ) -> Update:
        """One Adam step on the importance-sampling loss, summed over sampled tokens."""


def open_policy(run: Run) -> Policy:
    from trainsmith.policy.local import LocalPolicy

    return LocalPolicy(
        run.store, f"{run.folder}/adapters", run.config.agent, run.config.chosen_seed
    )
