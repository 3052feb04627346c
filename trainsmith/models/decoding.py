"""Batched sampling from any Hugging Face causal model, with the cache kept between turns.

Conversations share one row of the cache for as long as their tokens are the same. So a group's
prompt is computed once, and so is whatever its members go on to say alike.
"""

import random
from collections.abc import Collection, Sequence
from typing import Any

import torch

from trainsmith.errors import Interrupt, never_interrupt
from trainsmith.models.kv_cache import Cache, LeanCache
from trainsmith.models.lean_model import LeanModel
from trainsmith.models.padded_cache import PaddedCache
from trainsmith.models.sequences import Completion, Prompt, shared_length


class Decoder:
    """Samples from one model, until its weights change. At a `temperature` of 0 it is greedy."""

    def __init__(
        self,
        model: Any,
        stop_tokens: Collection[int],
        temperature: float,
        interrupt: Interrupt = never_interrupt,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._stop_tokens, self._temperature, self._interrupt = stop_tokens, temperature, interrupt
        with torch.no_grad():
            self._cache: Cache = (
                LeanCache(LeanModel(model, dtype))
                if LeanModel.fits(model)
                else PaddedCache(model, dtype)
            )
        # By a conversation's key: its row, and the tokens that the row holds.
        self._cached: dict[int, tuple[int, list[int]]] = {}

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Prompt]) -> list[Completion]:
        """Sample one completion for each prompt."""
        if not prompts:
            return []
        rows, logits = self._prefill(prompts)
        # One stream for each prompt: its draws then do not depend on what else is in the batch.
        draws = [random.Random(prompt.seed) for prompt in prompts]
        tokens: list[list[int]] = [[] for _ in prompts]
        logprobs: list[list[float]] = [[] for _ in prompts]
        active = list(range(len(prompts)))
        while active:
            self._interrupt()
            chosen = self._sample(
                logits, [rows[at] for at in active], [draws[at].random() for at in active]
            )
            feed: list[tuple[int, ...]] = [() for _ in prompts]
            for at, token, logprob in zip(active, *chosen, strict=True):
                tokens[at].append(token)
                logprobs[at].append(logprob)
                if token not in self._stop_tokens and len(tokens[at]) < prompts[at].max_tokens:
                    feed[at] = (token,)
            if active := [at for at in active if feed[at]]:
                rows, logits = self._feed(rows, feed)
        self._cached = {
            prompt.key: (row, prompt.tokens + sampled[:-1])
            for prompt, row, sampled in zip(prompts, rows, tokens, strict=True)
        }
        return [
            Completion(sampled, scores, cut_off=sampled[-1] not in self._stop_tokens)
            for sampled, scores in zip(tokens, logprobs, strict=True)
        ]

    def _prefill(self, prompts: Sequence[Prompt]) -> tuple[list[int], torch.Tensor]:
        cached, self._cached = self._cached, {}
        known = [cached.get(prompt.key, (0, [])) for prompt in prompts]
        pairs = [(p.tokens, seen) for p, (_, seen) in zip(prompts, known, strict=True)]
        if self._cache.resumable and all(
            0 < len(seen) < len(new) and new[: len(seen)] == seen for new, seen in pairs
        ):
            unseen = [tuple(new[len(seen) :]) for new, seen in pairs]
            return self._feed([row for row, _ in known], unseen)
        self._cache.clear(len(prompts))
        whole, opening = [tuple(prompt.tokens) for prompt in prompts], 0
        if self._cache.resumable and len(set(whole)) > 1:
            # Most of a prompt is often the tools, which all of them share.
            opening = shared_length(*(tokens[:-1] for tokens in whole))
        if opening:
            self._cache.feed([0], [whole[0][:opening]])
        return self._feed([0] * len(prompts), [tokens[opening:] for tokens in whole])

    def _feed(self, rows: list[int], feed: list[tuple[int, ...]]) -> tuple[list[int], torch.Tensor]:
        """Appends to each conversation. Returns its new row, and the logits of the rows fed."""
        steps = list(zip(rows, feed, strict=True))
        # Longest first, so that neighbours need little padding, and idle rows come last.
        distinct = sorted(dict.fromkeys(steps), key=lambda step: -len(step[1]))
        new_rows = {step: row for row, step in enumerate(distinct)}
        logits = self._cache.feed([row for row, _ in distinct], [tokens for _, tokens in distinct])
        return [new_rows[step] for step in steps], logits

    def _sample(
        self, logits: torch.Tensor, rows: list[int], draws: list[float]
    ) -> tuple[list[int], list[float]]:
        if not self._temperature:
            best = logits.nan_to_num_(0, 1e30, -1e30).argmax(dim=-1).tolist()
            return [best[row] for row in rows], [0.0] * len(rows)
        # Ruined weights can overflow. Such a model should score badly, not crash the sampler.
        logprobs = (logits.double().nan_to_num(0, 1e30, -1e30) / self._temperature).log_softmax(-1)
        index = torch.tensor(rows, device=logits.device)
        bounds = logprobs.exp().cumsum(dim=-1).index_select(0, index)
        points = torch.tensor(draws, dtype=torch.float64, device=logits.device)[:, None]
        tokens = torch.searchsorted(bounds, points * bounds[:, -1:], right=True)
        tokens = tokens.clamp(max=bounds.shape[1] - 1)[:, 0]
        return tokens.tolist(), logprobs[index, tokens].tolist()
