"""The training loop of the built-in engine: on-policy GRPO, one update for each batch."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from trainsmith.engine import Report
from trainsmith.engine.optimizer import Optimizer
from trainsmith.engine.rollouts import Collector, Rollout
from trainsmith.engine.usage import MAX_EMPTY_BATCHES, tied
from trainsmith.errors import Interrupt
from trainsmith.jobs.stages import RlConfig
from trainsmith.models.decoding import Decoder
from trainsmith.models.logprobs import Scorer
from trainsmith.models.projections import training_precision
from trainsmith.models.sequences import Trajectory
from trainsmith.reward import advantages


def train(model: Any, collector: Collector, report: Report, interrupt: Interrupt) -> None:
    """Train `model` in place with GRPO, reporting after every step. Raises JobFault."""
    job, environment = collector.job, collector.environment
    optimizer = Optimizer(model, job)
    dtype = training_precision(model, supervised=False)
    rows = _shuffled_for_ever(environment.outline.rows, collector.rng)
    curve: list[float | None] = []
    updates = empty_batches = 0
    for step in range(job.max_steps):
        interrupt()
        decoder = Decoder(model, collector.chat.stop_tokens, job.temperature, interrupt, dtype)
        groups = collector.collect(
            list(islice(rows, job.batch_size // job.group_size)), decoder.generate
        )
        del decoder
        if batch := [trajectory for group in groups for trajectory in _with_advantages(group)]:
            with optimizer.step(step):
                _backward(Scorer(model, dtype), job, batch)
        updates += bool(batch)
        empty_batches = 0 if batch else empty_batches + 1
        rewards = [r.reward for group in groups for r in group if r.reward is not None]
        curve.append(sum(reward / len(rewards) for reward in rewards) if rewards else None)
        report(collector.usage.training(curve, updates))
        collector.usage.check_time()
        if empty_batches == min(MAX_EMPTY_BATCHES, job.max_steps):
            # A model that has mastered its rows ties too, and what it has learned is kept.
            if updates or collector.usage.can_keep_sft:
                return
            raise collector.usage.no_signal(job.seq_len, tied(empty_batches))


def _shuffled_for_ever(rows: int, rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(range(rows), rows)


def _with_advantages(group: Sequence[Rollout]) -> Iterator[Trajectory]:
    """Errors take no part in the group's mean, and a rollout at the mean is dropped."""
    scored = [(r.reward, r.trajectories) for r in group if r.reward is not None]
    centred = advantages([reward for reward, _ in scored])
    for advantage, (_, trajectories) in zip(centred, scored, strict=True):
        for trajectory in trajectories if advantage else ():
            trajectory.advantage = advantage
            yield trajectory


def _backward(scorer: Scorer, job: RlConfig, batch: Sequence[Trajectory]) -> None:
    tokens = sum(len(trajectory.sampled) for trajectory in batch)
    # In this order, neighbours begin alike, and `score` computes what they share once.
    for part in scorer.score(sorted(batch, key=lambda t: t.tokens), job.temperature):
        loss = summed_loss(job, part.logprobs, part.sampler_logprobs, part.advantages)
        (loss / tokens).backward()


def summed_loss(
    job: RlConfig, logprobs: torch.Tensor, sampler_logprobs: torch.Tensor, advantages: torch.Tensor
) -> torch.Tensor:
    """The default loss of prime-rl, summed over tokens.

    For each token it is the importance-weighted advantage, plus a penalty for leaving the sampler.
    """
    log_ratio = logprobs - sampler_logprobs
    moved = (logprobs.exp() - sampler_logprobs.exp()).detach()
    far_enough = torch.where(advantages > 0, moved > job.mask_high, moved < -job.mask_low)
    gain = torch.where(far_enough, 0.0, job.adv_tau * advantages * log_ratio.exp())
    return (job.kl_tau * log_ratio**2 - gain).sum()
