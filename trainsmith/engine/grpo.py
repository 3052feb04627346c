"""The training loop of the built-in engine: on-policy GRPO, one update for each batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from trainsmith.engine import Report
from trainsmith.engine.checkpoints import Checkpoints
from trainsmith.engine.optimizer import Optimizer
from trainsmith.engine.rollouts import Collector, Place, Rollout
from trainsmith.engine.usage import MAX_EMPTY_BATCHES, tied
from trainsmith.errors import Interrupt
from trainsmith.jobs.stages import RlConfig
from trainsmith.models.decoding import Decoder
from trainsmith.models.logprobs import Scorer
from trainsmith.models.sequences import Trajectory
from trainsmith.reward import advantages


def train(
    model: Any,
    dtype: torch.dtype,
    collector: Collector,
    report: Report,
    interrupt: Interrupt,
    checkpoints: Checkpoints,
) -> None:
    """Train `model` in place with GRPO, reporting after every step. Raises JobFault."""
    job, usage, optimizer = collector.job, collector.usage, Optimizer(model, collector.job)
    progress = _Progress(collector, checkpoints.place)
    if checkpoints.begin(model, optimizer):
        report(usage.training(progress.curve, progress.updates))
        usage.check_time()
    while not progress.has_ended:
        interrupt()
        decoder = Decoder(model, collector.chat.stop_tokens, job.temperature, interrupt, dtype)
        groups = collector.collect(progress.next_rows(), decoder.generate)
        del decoder
        if batch := [trajectory for group in groups for trajectory in _with_advantages(group)]:
            with optimizer.step(len(progress.curve)):
                _backward(Scorer(model, dtype), job, batch)
        progress.add(groups, updated=bool(batch))
        checkpoints.step_ended(model, optimizer, progress.place, last=progress.has_ended)
        report(usage.training(progress.curve, progress.updates))
        usage.check_time()
    # A model that has mastered its rows ties too, and what it has learned is kept.
    if not (progress.updates or usage.can_keep_sft):
        raise usage.no_signal(job.seq_len, tied(progress.empty_batches))


class _Progress:
    """The steps so far and the rows to come, from the start or from a checkpoint's `place`."""

    def __init__(self, collector: Collector, place: Place | None) -> None:
        self._collector = collector
        self.curve = list(place.curve) if place else []
        self.updates = place.updates if place else 0
        self.empty_batches = place.empty_batches if place else 0
        self._rows = list(place.rows) if place else []
        if place:
            collector.restore(place)

    @property
    def has_ended(self) -> bool:
        steps = self._collector.job.max_steps
        return len(self.curve) == steps or self.empty_batches == MAX_EMPTY_BATCHES

    def next_rows(self) -> list[int]:
        job, count = self._collector.job, self._collector.environment.outline.rows
        wanted = job.batch_size // job.group_size
        # An environment that loads otherwise each time may have fewer rows than it had.
        rows = [row for row in self._rows if row < count]
        while len(rows) < wanted:
            rows += self._collector.rng.sample(range(count), count)
        self._rows = rows[wanted:]
        return rows[:wanted]

    def add(self, groups: Sequence[Sequence[Rollout]], updated: bool) -> None:
        self.updates += updated
        self.empty_batches = 0 if updated else self.empty_batches + 1
        rewards = [r.reward for group in groups for r in group if r.reward is not None]
        self.curve.append(sum(reward / len(rewards) for reward in rewards) if rewards else None)

    def place(self) -> Place:
        return Place(
            curve=self.curve,
            updates=self.updates,
            empty_batches=self.empty_batches,
            rows=self._rows,
            random_state=self._collector.rng.getstate(),
            played=self._collector.played,
            prompts=list(self._collector.environment.prompts),
        )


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
