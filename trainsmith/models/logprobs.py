"""The trainer's logprobs of sampled tokens, in batches that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trainsmith.models.lean_model import LeanModel, drops_out
from trainsmith.models.prefix_tree import prefix_trees
from trainsmith.models.sequences import Trajectory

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
    # Under dropout, trajectories that shared a token would share its noise.
    if LeanModel.fits(model) and not drops_out(model):
        lean = LeanModel(model)
        for tree in prefix_trees(trajectories):
            yield _scored(tree.trajectories, tree.logprobs(lean, temperature))
    else:
        for part in _padded_parts(model, trajectories):
            yield _scored(part, _padded_logprobs(model, part, temperature))


def _scored(part: Sequence[Trajectory], logprobs: torch.Tensor) -> Scored:
    return Scored(
        part,
        logprobs,
        torch.tensor([logprob for t in part for logprob in t.logprobs], device=logprobs.device),
        torch.tensor([t.advantage for t in part for _ in t.sampled], device=logprobs.device),
    )


def _padded_parts(model: Any, trajectories: Sequence[Trajectory]) -> Iterator[list[Trajectory]]:
    config = model.config.get_text_config()
    budget = _ACTIVATIONS // (config.hidden_size * config.num_hidden_layers)
    part: list[Trajectory] = []
    for trajectory in trajectories:
        if part and (len(part) + 1) * max(len(t.tokens) for t in (*part, trajectory)) > budget:
            yield part
            part = []
        part.append(trajectory)
    if part:
        yield part


def _padded_logprobs(model: Any, part: Sequence[Trajectory], temperature: float) -> torch.Tensor:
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
    logprobs: torch.Tensor = (logits.float() / temperature).log_softmax(dim=-1)
    return logprobs.gather(1, tokens[rows, columns][:, None])[:, 0]
