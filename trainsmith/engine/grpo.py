"""The training loop of the built-in engine: on-policy GRPO, one update for each batch."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from trainsmith.decoding import Decoder
from trainsmith.engine.objective import learning_rate, summed_loss
from trainsmith.engine.rollouts import Player, Rollout
from trainsmith.engine.tally import MAX_EMPTY_BATCHES, diverged, tied
from trainsmith.errors import Interrupt
from trainsmith.job_config import JobConfig
from trainsmith.records import Training
from trainsmith.reward import advantages
from trainsmith.scoring import score
from trainsmith.sequences import Trajectory


def train(
    model: Any, player: Player, report: Callable[[Training], None], interrupt: Interrupt
) -> None:
    """Changes `model` in place, and reports after every step. Raises JobFault."""
    job, environment = player.job, player.environment
    optimizer = _optimizer(model, job)
    rows = _shuffled_for_ever(environment.outline.rows, player.rng)
    curve: list[float | None] = []
    updates = empty_batches = 0
    for step in range(job.max_steps):
        interrupt()
        decoder = Decoder(model, player.chat.stop_tokens, job.temperature, interrupt)
        groups = player.play(list(islice(rows, job.batch_size // job.group_size)), decoder.generate)
        del decoder
        if batch := [trajectory for group in groups for trajectory in _with_advantages(group)]:
            for parameters in optimizer.param_groups:
                parameters["lr"] = learning_rate(job, step)
            _update(model, optimizer, job, batch)
        updates += bool(batch)
        empty_batches = 0 if batch else empty_batches + 1
        rewards = [r.reward for group in groups for r in group if r.reward is not None]
        curve.append(sum(reward / len(rewards) for reward in rewards) if rewards else None)
        report(player.tally.training(curve, updates))
        player.tally.check_time()
        if empty_batches == min(MAX_EMPTY_BATCHES, job.max_steps):
            raise player.tally.no_signal(job.seq_len, tied(empty_batches))


def _optimizer(model: Any, job: JobConfig) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if job.optimizer == "sgd":
        return torch.optim.SGD(
            trained, job.lr, momentum=0.9, nesterov=True, weight_decay=job.weight_decay
        )
    return torch.optim.AdamW(trained, job.lr, weight_decay=job.weight_decay, fused=True)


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


def _update(
    model: Any, optimizer: torch.optim.Optimizer, job: JobConfig, batch: Sequence[Trajectory]
) -> None:
    tokens = sum(len(trajectory.sampled) for trajectory in batch)
    # Only the adapter's dropout: the model's own would part the trainer from the sampler.
    for name, module in model.named_modules():
        if name.endswith("lora_dropout"):
            module.train()
    # In this order, neighbours begin alike, and `score` computes what they share once.
    for part in score(model, sorted(batch, key=lambda t: t.tokens), job.temperature):
        loss = summed_loss(job, part.logprobs, part.sampler_logprobs, part.advantages)
        (loss / tokens).backward()
    model.eval()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), job.max_norm).isfinite():
        raise diverged()
    optimizer.step()
    optimizer.zero_grad()
