"""The trainer's logprobs of sampled tokens, in batches that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trainsmith.sequences import Trajectory

# Tokens times width times layers in one pass. A backward pass keeps about 300 bytes for each.
_ACTIVATIONS = 2**19


@dataclass(frozen=True)
class Scored:
    """Flat tensors with one entry for each sampled token of `trajectories`, in order."""

    trajectories: Sequence[Trajectory]
    logprobs: torch.Tensor
    sampler_logprobs: torch.Tensor
    advantages: torch.Tensor


def score(model: Any, trajectories: Sequence[Trajectory], temperature: float) -> Iterator[Scored]:
    """Call `backward` on each part before taking the next, so that one graph is held at a time."""
    config = model.config.get_text_config()
    budget = _ACTIVATIONS // (config.hidden_size * config.num_hidden_layers)
    part: list[Trajectory] = []
    for trajectory in trajectories:
        if part and (len(part) + 1) * max(len(t.tokens) for t in (*part, trajectory)) > budget:
            yield _score(model, part, temperature)
            part = []
        part.append(trajectory)
    if part:
        yield _score(model, part, temperature)


def _score(model: Any, part: Sequence[Trajectory], temperature: float) -> Scored:
    def tensor(values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=model.device)

    width = max(len(t.tokens) for t in part)
    # Padding is on the right, where causal attention never looks, so no mask is needed.
    tokens = tensor([t.tokens + [0] * (width - len(t.tokens)) for t in part])
    rows = tensor([row for row, t in enumerate(part) for _ in t.sampled])
    columns = tensor([position for t in part for position in t.sampled])
    # A hook, not a direct call of the head, keeps whatever a model does to its logits afterwards.
    with model.get_output_embeddings().register_forward_pre_hook(
        lambda _, hidden: hidden[0][rows, columns - 1][None]
    ):
        logits = model(input_ids=tokens, use_cache=False).logits[0]
    logprobs = (logits.float() / temperature).log_softmax(dim=-1)
    return Scored(
        part,
        logprobs.gather(1, tokens[rows, columns][:, None])[:, 0],
        tensor([logprob for t in part for logprob in t.logprobs]),
        tensor([t.advantage for t in part for _ in t.sampled]),
    )
