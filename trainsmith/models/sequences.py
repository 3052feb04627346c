"""Token sequences, as both loops sample and train on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prompt:
    """`key` names a conversation, so that a sampler can keep its earlier turns cached."""

    key: int
    tokens: list[int]
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Completion:
    """Ends with a stop token unless it was `cut_off`. `cached_tokens` are of its prompt."""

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
        self.sampled += range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.logprobs += logprobs


def shared_length(*sequences: Sequence[int]) -> int:
    """How many tokens they all begin with."""
    unlike = (at for at, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(unlike, min(map(len, sequences)))
