"""The trainer's logprobs of sampled tokens, in batches that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from trainsmith.models.lean_model import LeanModel
from trainsmith.models.sequences import Trajectory, shared_length

# Tokens times width times layers in one pass. A backward pass keeps about 300 bytes for each.
_ACTIVATIONS = 2**19
# A tree's attention is masked, not skipped, so its cost grows with the square of its size. It
# has at most so many tokens beside its longest trajectory's, and branches only up to so many.
_MOST_BRANCH_TOKENS = 256
_MOST_TOKENS = 2048


@dataclass(frozen=True)
class Scored:
    """Flat tensors with one entry for each sampled token of `trajectories`, in order."""

    trajectories: Sequence[Trajectory]
    logprobs: torch.Tensor
    sampler_logprobs: torch.Tensor
    advantages: torch.Tensor


def score(model: Any, trajectories: Sequence[Trajectory], temperature: float) -> Iterator[Scored]:
    """The logprobs of the trajectories' sampled tokens, with gradients, a part at a time.

    Call `backward` on each part before taking the next, so that one graph is held at a time.
    """
    # Under dropout, trajectories that share a token share its noise. The mean gradient is the same.
    if LeanModel.fits(model):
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


class PrefixTree:
    """Trajectories packed into one sequence, in which the tokens that they begin with occur once.

    A trajectory shares its beginning with the one before it, so sorted ones share the most.
    """

    def __init__(self) -> None:
        self.trajectories: list[Trajectory] = []
        self._tokens: list[int] = []
        self._positions: list[int] = []
        # Of each trajectory: where each of its tokens is in `_tokens`.
        self._paths: list[list[int]] = []

    def add(self, trajectory: Trajectory) -> bool:
        """Add a trajectory. False if there is no room for it."""
        tokens, path = trajectory.tokens, []
        if self.trajectories:
            path = self._paths[-1][: shared_length(self.trajectories[-1].tokens, tokens)]
            longest = max(len(tokens), *map(len, self._paths))
            room = min(longest + _MOST_BRANCH_TOKENS, _MOST_TOKENS) - len(self._tokens)
            if len(tokens) - len(path) > room:
                return False
        first, shared = len(self._tokens), len(path)
        self._tokens += tokens[shared:]
        self._positions += range(shared, len(tokens))
        self._paths.append([*path, *range(first, len(self._tokens))])
        self.trajectories.append(trajectory)
        return True

    def logprobs(self, model: LeanModel, temperature: float) -> Tensor:
        """The logprob of each sampled token, in order."""
        pairs = zip(self.trajectories, self._paths, strict=True)
        choices = [(path[at - 1], t.tokens[at]) for t, path in pairs for at in t.sampled]
        before, chosen = torch.tensor(choices, dtype=torch.long).view(-1, 2).unbind(1)
        wanted, rows = before.unique(return_inverse=True)
        mask, size = self._mask(), len(self._tokens)

        def attend(_: int, *parts: Tensor) -> Tensor:
            queries, keys, values = (p[:size].float().transpose(0, 1)[None] for p in parts)
            # On a CPU, attention is slower in bfloat16.
            with torch.autocast("cpu", enabled=False):
                found = scaled_dot_product_attention(
                    queries, keys, values, mask, is_causal=mask is None, enable_gqa=True
                )
            return _padded(found[0].transpose(0, 1))

        rotations = model.rotations(max(self._positions) + 1)[self._positions]
        tokens = _padded(torch.tensor(self._tokens))
        logits = model.logits(tokens, _padded(rotations), attend, _padded(wanted))
        logprobs = (logits.float() / temperature).log_softmax(dim=-1)
        # Plain indexing would add up the gradients of repeated entries in no fixed order.
        return logprobs.flatten().index_select(0, rows * logits.shape[1] + chosen)

    def _mask(self) -> Tensor | None:
        """Each token sees those before it on its path. None if the tree has no branch."""
        size = len(self._tokens)
        if self._positions[-1] == size - 1:
            return None
        visible, done = torch.zeros(size, size, dtype=torch.bool), 0
        for path in self._paths:
            visible[done : path[-1] + 1].index_fill_(1, torch.tensor(path), True)
            done = max(done, path[-1] + 1)
        return torch.where(visible.tril(), 0.0, -torch.inf)


def _padded(rows: Tensor) -> Tensor:
    """In bfloat16, torch compiles and keeps a kernel for each shape, so the shapes must be few."""
    more = -len(rows) % 16 if torch.is_autocast_enabled("cpu") else 0
    return torch.cat([rows, rows.new_zeros(more, *rows.shape[1:])]) if more else rows


def prefix_trees(trajectories: Sequence[Trajectory]) -> Iterator[PrefixTree]:
    """Pack trajectories, in order, into as many trees as they need."""
    tree = PrefixTree()
    for trajectory in trajectories:
        if not tree.add(trajectory):
            yield tree
            tree = PrefixTree()
            tree.add(trajectory)
    if tree.trajectories:
        yield tree
