"""Token sequences, as both loops sample and train on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prompt:
    """A request for one completion.

    `key` names a conversation, so that a sampler can keep its earlier turns cached.
    """

    key: int
    tokens: list[int]
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Completion:
    """The tokens sampled for a prompt, which end with a stop token unless they were `cut_off`.

    `cached_tokens` counts those of the prompt that the sampler had cached.
    """

    tokens: list[int]
    logprobs: list[float]
    cut_off: bool
    cached_tokens: int = 0


Generate = Callable[[Sequence[Prompt]], list[Completion]]


@dataclass
class Trajectory:
    """One conversation. `sampled` holds the positions that the model chose."""

    tokens: list[int] = field(default_factory=list)
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    advantage: float = 0.0

    def add_sampled(self, tokens: Sequence[int], logprobs: Sequence[float]) -> None:
        """Append tokens that the model chose, with their logprobs."""
        self.sampled += range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.logprobs += logprobs


def shared_length(*sequences: Sequence[int]) -> int:
    """How many tokens they all begin with."""
    unlike = (at for at, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(unlike, min(map(len, sequences)))
