"""prime-rl's default loss and its learning-rate schedules."""

import math

import torch

from trainsmith.jobs.stages import RlConfig, StageConfig


def summed_loss(
    job: RlConfig, logprobs: torch.Tensor, sampler_logprobs: torch.Tensor, advantages: torch.Tensor
) -> torch.Tensor:
    """Per token: the importance-weighted advantage, plus a penalty for leaving the sampler."""
    log_ratio = logprobs - sampler_logprobs
    moved = (logprobs.exp() - sampler_logprobs.exp()).detach()
    far_enough = torch.where(advantages > 0, moved > job.mask_high, moved < -job.mask_low)
    gain = torch.where(far_enough, 0.0, job.adv_tau * advantages * log_ratio.exp())
    return (job.kl_tau * log_ratio**2 - gain).sum()


def learning_rate(job: StageConfig, step: int) -> float:
    """Steps count from 0."""
    if job.scheduler == "constant":
        return job.lr
    if step < job.warmup_steps:
        share = step / job.warmup_steps
    elif job.scheduler == "linear":
        share = min(1.0, (job.max_steps - step) / job.decay_steps) if job.decay_steps else 1.0
    else:
        progress = (step - job.warmup_steps) / (job.max_steps - job.warmup_steps)
        share = (1 + math.cos(math.pi * progress)) / 2
    return job.min_lr + share * (job.lr - job.min_lr)
