"""Trajectories packed into one sequence, in which the tokens that they begin with occur once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from trainsmith.models.lean_model import Attend, LeanModel, attention
from trainsmith.models.sequences import Trajectory, shared_length

# A long prompt that fills a pass alone still shares it with so many more tokens.
_BRANCH_TOKENS = 256
# Past this, a mask costs more than sharing saves, and a trajectory has a tree to itself.
_LONGEST_SHARED = 2048
# It binds on a GPU, where the memory alone would allow far larger trees.
_MOST_TOKENS = 4096


class PrefixTree:
    """A trajectory shares its beginning with the one before it, so sorted ones share the most."""

    def __init__(self, most_tokens: int) -> None:
        self.trajectories: list[Trajectory] = []
        self._most_tokens, self._longest = min(most_tokens, _MOST_TOKENS), 0
        self._tokens: list[int] = []
        self._positions: list[int] = []
        # Of each token: those that see it lie between it and this place.
        self._ends: list[int] = []
        # Of each trajectory: where each of its tokens is in `_tokens`.
        self._paths: list[list[int]] = []

    def add(self, trajectory: Trajectory) -> bool:
        """Add a trajectory. False if there is no room for it."""
        # Nothing is predicted from its last sampled token, or from what follows that.
        tokens, path = trajectory.tokens[: max(trajectory.sampled, default=1)], []
        longest = max(self._longest, len(tokens))
        if self.trajectories:
            path = self._paths[-1][: shared_length(self.trajectories[-1].tokens, tokens)]
            room = max(self._most_tokens, longest + _BRANCH_TOKENS) - len(self._tokens)
            if len(tokens) - len(path) > room or longest > _LONGEST_SHARED:
                return False
        first, shared = len(self._tokens), len(path)
        self._tokens += tokens[shared:]
        self._positions += range(shared, len(tokens))
        self._ends += [len(self._tokens)] * (len(tokens) - shared)
        for place in path if shared < len(tokens) else ():
            self._ends[place] = len(self._tokens)
        self._paths.append([*path, *range(first, len(self._tokens))])
        self._longest = longest
        self.trajectories.append(trajectory)
        return True

    def logprobs(self, model: LeanModel, temperature: float) -> Tensor:
        """The logprob of each sampled token, in order."""

        def tensor(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=model.device)

        pairs = zip(self.trajectories, self._paths, strict=True)
        choices = [(path[at - 1], t.tokens[at]) for t, path in pairs for at in t.sampled]
        before, chosen = tensor(choices).view(-1, 2).unbind(1)
        wanted, rows = before.unique(return_inverse=True)
        # On a CPU, attention is slower in bfloat16.
        dtype = torch.float32 if model.device.type == "cpu" else model.dtype
        has_branches = self._longest < len(self._tokens)
        attend = (
            _in_blocks(model, tensor(self._ends), self._longest, dtype)
            if has_branches
            else _causal(dtype)
        )
        rotations = model.rotations(self._longest)[tensor(self._positions)]
        logits = model.logits(tensor(self._tokens), rotations, attend, wanted)
        logprobs = (logits.float() / temperature).log_softmax(dim=-1)
        # Plain indexing would add up the gradients of repeated entries in no fixed order.
        return logprobs.flatten().index_select(0, rows * logits.shape[1] + chosen)


def prefix_trees(trajectories: Sequence[Trajectory], most_tokens: int) -> Iterator[PrefixTree]:
    """Pack trajectories, in order, into as many trees as they need."""
    tree = PrefixTree(most_tokens)
    for trajectory in trajectories:
        if not tree.add(trajectory):
            yield tree
            tree = PrefixTree(most_tokens)
            tree.add(trajectory)
    if tree.trajectories:
        yield tree


def _causal(dtype: torch.dtype) -> Attend:
    def attend(_: int, queries: Tensor, *others: Tensor) -> Tensor:
        keys, values = (part.to(dtype).transpose(0, 1)[None] for part in others)
        return attention(queries[None], keys, values, None)[0]

    return attend


def _in_blocks(model: LeanModel, ends: Tensor, longest: int, dtype: torch.dtype) -> Attend:
    """Each block of tokens attends to the few that any of them sees.

    The cost then grows with a tree's size, where with one mask it would grow with the square.
    """
    size = len(ends)
    blocks = max(1, 2 * size // longest - 1)
    width = -(-size // blocks)
    # What pads the last block sees what the last token does.
    asking = torch.arange(blocks * width, device=ends.device).clamp(max=size - 1).view(-1, width, 1)
    places = torch.arange(size, device=ends.device)
    needed = (places <= asking[:, -1]) & (ends > asking[:, 0])
    seen = needed.byte().argsort(descending=True, stable=True)[:, : int(needed.sum(1).max())]
    visible = (seen[:, None] <= asking) & (ends[seen][:, None] > asking)
    mask = model.mask(visible[:, None], dtype)

    def attend(_: int, queries: Tensor, *others: Tensor) -> Tensor:
        keys, values = (
            part.to(dtype).index_select(0, seen.flatten()).unflatten(0, seen.shape).transpose(1, 2)
            for part in others
        )
        queries = pad(queries, (0, 0, 0, 0, 0, blocks * width - size)).unflatten(0, (blocks, -1))
        return attention(queries, keys, values, mask).flatten(0, 1)[:size]

    return attend
