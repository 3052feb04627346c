"""Batched sampling from any Hugging Face causal model, with the cache kept between turns."""

import inspect
import random
from collections.abc import Collection, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from trainsmith.errors import Interrupt, never_interrupt
from trainsmith.lean_step import LeanStep
from trainsmith.sequences import Completion, Prompt


class Decoder:
    """Valid until the model's weights change."""

    def __init__(
        self,
        model: Any,
        stop_tokens: Collection[int],
        temperature: float,
        interrupt: Interrupt = never_interrupt,
    ) -> None:
        self._model, self._stop_tokens = model, stop_tokens
        self._temperature, self._interrupt = temperature, interrupt
        self._device = model.device
        takes = inspect.signature(getattr(model, "get_base_model", lambda: model)().forward)
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes.parameters else {}
        # prime-rl's image has an older transformers, with the longer name.
        self._cache_name = "cache" if "cache" in takes.parameters else "past_key_values"
        self._cache: Any = None
        self._lean_step = LeanStep(model) if LeanStep.fits(model) else None
        # Which cached columns are real. Padding is masked wherever it falls, not only on the left.
        self._mask = torch.empty(0)
        self._cached: dict[int, tuple[int, list[int]]] = {}

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Prompt]) -> list[Completion]:
        if not prompts:
            return []
        logits = self._prefill(prompts)
        # One stream for each prompt: its draws then do not depend on what else is in the batch.
        draws = [random.Random(prompt.seed) for prompt in prompts]
        tokens: list[list[int]] = [[] for _ in prompts]
        logprobs: list[list[float]] = [[] for _ in prompts]
        active = list(range(len(prompts)))
        while active:
            self._interrupt()
            chosen = self._sample(logits[active], [draws[row].random() for row in active])
            feed: list[list[int]] = [[] for _ in prompts]
            for row, token, logprob in zip(active, *chosen, strict=True):
                tokens[row].append(token)
                logprobs[row].append(logprob)
                if token not in self._stop_tokens and len(tokens[row]) < prompts[row].max_tokens:
                    feed[row] = [token]
            if active := [row for row in active if feed[row]]:
                logits = self._feed(feed)
        self._cached = {
            prompt.key: (row, prompt.tokens + tokens[row][:-1])
            for row, prompt in enumerate(prompts)
        }
        return [
            Completion(sampled, scores, cut_off=sampled[-1] not in self._stop_tokens)
            for sampled, scores in zip(tokens, logprobs, strict=True)
        ]

    def _prefill(self, prompts: Sequence[Prompt]) -> torch.Tensor:
        cached, self._cached = self._cached, {}
        known = [cached.get(prompt.key, (0, [])) for prompt in prompts]
        pairs = [(p.tokens, seen) for p, (_, seen) in zip(prompts, known, strict=True)]
        if (
            all(0 < len(seen) < len(new) and new[: len(seen)] == seen for new, seen in pairs)
            and self._cache_allows_gaps()
        ):
            self._keep_rows([row for row, _ in known])
            return self._feed([new[len(seen) :] for new, seen in pairs])
        # The members of a group share a prompt, which is computed once.
        distinct: dict[tuple[int, ...], int] = {}
        rows = [distinct.setdefault(tuple(prompt.tokens), len(distinct)) for prompt in prompts]
        self._cache = None
        self._mask = torch.zeros(len(distinct), 0, dtype=torch.bool, device=self._device)
        logits = self._feed([list(tokens) for tokens in distinct])
        self._keep_rows(rows)
        return logits[rows]

    def _cache_allows_gaps(self) -> bool:
        """A sliding window or a recurrent state would count the masked columns."""
        return all(type(layer) is DynamicLayer for layer in getattr(self._cache, "layers", [None]))

    def _keep_rows(self, rows: list[int]) -> None:
        if rows != list(range(len(self._mask))):
            self._cache.reorder_cache(torch.tensor(rows, device=self._device))
            self._mask = self._mask[rows]

    def _feed(self, rows: list[list[int]]) -> torch.Tensor:
        """Append tokens to each row, and return the logits after each row's last."""
        width = max(map(len, rows))
        padded = torch.tensor(
            [[-1] * (width - len(row)) + row for row in rows], device=self._device
        )
        self._mask = torch.cat([self._mask, padded >= 0], dim=1)
        tokens = padded.clamp(min=0)
        positions = (self._mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0)
        if self._lean_step and width == 1 and self._cache is not None:
            return self._lean_step(tokens, positions, self._mask, self._cache)
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=positions,
            use_cache=True,
            **{self._cache_name: self._cache},
            **self._options,
        )
        self._cache = getattr(output, self._cache_name)
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _sample(self, logits: torch.Tensor, draws: list[float]) -> tuple[list[int], list[float]]:
        # Ruined weights can overflow. Such a model should score badly, not crash the sampler.
        logprobs = (logits.double().nan_to_num(0, 1e30, -1e30) / self._temperature).log_softmax(-1)
        bounds = logprobs.exp().cumsum(dim=-1)
        points = torch.tensor(draws, dtype=torch.float64, device=self._device)[:, None]
        tokens = torch.searchsorted(bounds, points * bounds[:, -1:], right=True)
        tokens = tokens.clamp(max=bounds.shape[1] - 1)
        return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()
