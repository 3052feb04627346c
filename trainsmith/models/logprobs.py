"""The trainer's logprobs of sampled tokens, in batches that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trainsmith.models.lean_model import LeanModel
from trainsmith.models.prefix_tree import prefix_trees
from trainsmith.models.projections import mixed_precision
from trainsmith.models.sequences import Trajectory

# The memory for one pass on a CPU, which gains nothing from a larger one, and its share on a GPU.
_CPU_BYTES, _GPU_SHARE = 1e9, 0.25
# What a backward pass keeps of a token: for each layer's width, and for each logit.
_ACTIVATION_BYTES, _LOGIT_BYTES = 100, 12


@dataclass(frozen=True)
class Scored:
    """Flat tensors with one entry for each sampled token of `trajectories`, in order."""

    trajectories: Sequence[Trajectory]
    logprobs: torch.Tensor
    sampler_logprobs: torch.Tensor
    advantages: torch.Tensor


class Scorer:
    """Computes a model's logprobs of sampled tokens. Only weights with a gradient may change."""

    def __init__(self, model: Any, dtype: torch.dtype = torch.float32) -> None:
        self._model, self._dtype = model, dtype
        self._lean = LeanModel(model, self._dtype) if LeanModel.fits(model) else None

    def score(self, trajectories: Sequence[Trajectory], temperature: float) -> Iterator[Scored]:
        """The logprobs, with gradients, a part at a time.

        Call `backward` on each part before taking the next, so that one graph is held at a time.
        """
        most = _tokens_a_pass(self._model)
        if self._lean:
            # Under dropout, rows that share a token share its noise. The mean gradient is the same.
            for tree in prefix_trees(trajectories, most):
                yield _scored(tree.trajectories, tree.logprobs(self._lean, temperature))
            return
        for part in _padded_parts(trajectories, most):
            with mixed_precision(self._model, self._dtype):
                logprobs = _padded_logprobs(self._model, part, temperature)
            yield _scored(part, logprobs)


def _tokens_a_pass(model: Any) -> int:
    config, memory = model.config.get_text_config(), _CPU_BYTES
    if model.device.type == "cuda":
        memory = torch.cuda.get_device_properties(model.device).total_memory * _GPU_SHARE
    activations = config.hidden_size * config.num_hidden_layers
    return int(memory / (activations * _ACTIVATION_BYTES + config.vocab_size * _LOGIT_BYTES))


def _scored(part: Sequence[Trajectory], logprobs: torch.Tensor) -> Scored:
    return Scored(
        part,
        logprobs,
        torch.tensor([logprob for t in part for logprob in t.logprobs], device=logprobs.device),
        torch.tensor([t.advantage for t in part for _ in t.sampled], device=logprobs.device),
    )


def _padded_parts(trajectories: Sequence[Trajectory], most: int) -> Iterator[list[Trajectory]]:
    part: list[Trajectory] = []
    for trajectory in trajectories:
        if part and (len(part) + 1) * max(len(t.tokens) for t in (*part, trajectory)) > most:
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
