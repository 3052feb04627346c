"""Trajectories as Tinker's training data, and its answers as logprobs of the sampled tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tinker
from numpy.typing import NDArray

from trainsmith.config import AgentConfig
from trainsmith.models.sequences import Trajectory

Loss = tuple[tinker.types.LossFnType, dict[str, float] | None]

LOSS: tinker.types.LossFnType = "importance_sampling"
# Two parts are held at a time, so memory does not grow with the batch.
_PART_TOKENS = 400_000


@dataclass(frozen=True)
class Example:
    """One trajectory as Tinker trains on it.

    `targets` are the positions in the datum whose next token was sampled.
    """

    datum: tinker.Datum
    targets: NDArray[np.int64]

    @property
    def sampler_logprobs(self) -> NDArray[np.float32]:
        """The logprobs that the sampled tokens had when they were sampled."""
        return self.datum.loss_fn_inputs["logprobs"].to_numpy()[self.targets]


def loss_of(agent: AgentConfig) -> Loss:
    """The name and settings of the agent's loss.

    Tinker's thresholds are bounds on the ratio, not distances from 1.
    """
    if not agent.overlap:
        return LOSS, None
    return "ppo", {"clip_low_threshold": 1 - agent.clip, "clip_high_threshold": 1 + agent.clip}


def example(trajectory: Trajectory) -> Example:
    """Convert a trajectory. It is shifted by one: position i is trained to give token i + 1."""
    tokens = trajectory.tokens
    targets = np.array(trajectory.sampled, np.int64) - 1
    logprobs, advantages = np.zeros((2, len(tokens) - 1), np.float32)
    logprobs[targets], advantages[targets] = trajectory.logprobs, trajectory.advantage
    inputs: dict[str, NDArray[Any]] = {
        "target_tokens": np.array(tokens[1:], np.int64),
        "logprobs": logprobs,
        "advantages": advantages,
    }
    tensors = {name: tinker.TensorData.from_numpy(array) for name, array in inputs.items()}
    return Example(tinker.Datum(tinker.ModelInput.from_ints(tokens[:-1]), tensors), targets)


def parts(batch: Iterable[Trajectory]) -> Iterator[list[Example]]:
    """Split a batch into parts of bounded size.

    The loss is a sum and gradients accumulate, so parts add up to one pass over the batch.
    """
    part: list[Example] = []
    for trajectory in batch:
        part.append(example(trajectory))
        if token_count(part) >= _PART_TOKENS:
            yield part
            part = []
    if part:
        yield part


def token_count(part: Iterable[Example]) -> int:
    """The tokens that Tinker bills for one pass over `part`."""
    return sum(each.datum.model_input.length for each in part)


def trainer_logprobs(
    part: list[Example], output: tinker.ForwardBackwardOutput
) -> list[NDArray[np.float32]]:
    """The logprobs of each example's sampled tokens in Tinker's answer."""
    return [
        scored["logprobs"].to_numpy()[each.targets]
        for each, scored in zip(part, output.loss_fn_outputs, strict=True)
    ]
