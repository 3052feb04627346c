"""Supervised training: the batches of either engine, and the built-in one's loop."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch

from trainsmith.engine import Report, TrainRequest
from trainsmith.engine.checkpoints import Checkpoints
from trainsmith.engine.optimizer import Optimizer
from trainsmith.engine.usage import JobUsage
from trainsmith.errors import Interrupt
from trainsmith.jobs.sft_data import Batch, Batches, read_rows
from trainsmith.jobs.stages import SftConfig
from trainsmith.models.loading import load_chat
from trainsmith.models.logprobs import Scorer


def plan(
    job: SftConfig, request: TrainRequest, usage: JobUsage, interrupt: Interrupt
) -> list[Batch]:
    """Every step's batch. A job that is over the limit on tokens fails here, before any work."""
    rows = read_rows(request.files, job.files, request.limits.max_dataset_rows)
    batches = Batches(rows, load_chat(job.base_model), job.batch_size, job.seq_len, job.data_seed)
    planned: list[Batch] = []
    for batch in islice(batches, job.max_steps):
        interrupt()
        usage.add_trained_tokens(batch.tokens, len(planned))
        planned.append(batch)
    # They count again as they are trained, so a job that fails early leaves the rest to others.
    usage.trained_tokens = 0
    usage.rows_used, usage.long_rows = batches.rows_used, batches.long_rows
    usage.prompts += [m.content for row in rows for m in row.messages if m.role == "user"]
    return planned


def train(
    model: Any,
    dtype: torch.dtype,
    job: SftConfig,
    batches: Sequence[Batch],
    usage: JobUsage,
    report: Report,
    interrupt: Interrupt,
    checkpoints: Checkpoints | None = None,
) -> None:
    """Train `model` in place on the batches, reporting after every step. Raises JobFault."""
    optimizer = Optimizer(model, job)
    if checkpoints and checkpoints.begin(model, optimizer):
        report(usage.training([], 0))
        usage.check_time()
    # After the checkpoint, which may change weights that take no gradient.
    scorer = Scorer(model, dtype)
    usage.begin()
    for step, batch in islice(enumerate(batches), len(usage.losses), None):
        tokens, loss = sum(len(row.sampled) for row in batch.rows), 0.0
        with optimizer.step(step):
            for part in scorer.score(batch.rows, temperature=1):
                interrupt()
                (share := -part.logprobs.sum() / tokens).backward()
                loss += share.item()
        usage.losses.append(loss)
        usage.add_trained_tokens(batch.tokens, step)
        if checkpoints:
            checkpoints.step_ended(model, optimizer, None, last=step + 1 == len(batches))
        report(usage.training([], 0))
        usage.check_time()
