"""Stop 2 of an episode: check a submitted job, and estimate its size for the pool."""

import re
from pathlib import Path

from trainsmith.config import JobLimits
from trainsmith.episode.duplicates import reuse_duplicate
from trainsmith.jobs.config import JobConfig, parse_job_config
from trainsmith.jobs.probe import check_job
from trainsmith.models.loading import locate
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import CheckedJob
from trainsmith.runs.run import Run
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox
from trainsmith.types import Verdict

_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(\d{1,4}(?:\.\d{1,3})?)([mb])(?![a-z\d])", re.IGNORECASE)
_BYTES_PER_PARAMETER, _UNKNOWN_MODEL = 2, 1e9


def validate_job(
    run: Run, episode: StoredEpisode, turn: int, sandbox: Sandbox | None
) -> CheckedJob:
    """Check the job that a turn submitted. A valid one takes a finished duplicate's result."""
    if not verdict_on(episode, turn, sandbox).valid:
        return CheckedJob(valid=False)
    # A job that has begun may have weights on a pod, and needs a lease to delete them.
    if episode.training_began.find() is None and reuse_duplicate(run, episode):
        return CheckedJob(valid=True)
    job, _ = parse_job_config(episode.accepted_job()[0][CONFIG], run.config.job)
    size = expected_size(job, run.config.job) if job else 0.0
    return CheckedJob(valid=True, needs_training=True, size=size)


def verdict_on(episode: StoredEpisode, turn: int, sandbox: Sandbox | None) -> Verdict:
    """Return the stored verdict on a turn's job, or else probe the job and store that."""
    slots, assignment = episode.turn(turn), episode.assignment
    if stored := slots.verdict.find():
        return stored
    files, seed = slots.applied.read().files, assignment.training_seed
    return slots.verdict.commit(
        check_job(files, assignment.config, assignment.task, sandbox=sandbox, seed=seed)
    )


def expected_size(job: JobConfig, limits: JobLimits) -> float:
    """Estimate a job's work as tokens times parameters, so that the longest can go first."""
    tokens = 0
    if sft := job.sft:
        tokens += min(sft.max_steps * sft.batch_size * sft.seq_len, limits.trained_tokens)
    if rl := job.rl:
        reply = min(rl.max_completion_tokens or rl.seq_len, rl.seq_len)
        tokens += min(rl.max_steps * rl.batch_size * reply, limits.max_sampled_tokens)
    return tokens * _parameters(job.base_model)


def _parameters(model: str) -> float:
    """Estimate a model's size from its files or its name, with nothing downloaded."""
    if stored := sum(file.stat().st_size for file in Path(locate(model)).glob("*.safetensors")):
        return stored / _BYTES_PER_PARAMETER
    named = _SIZE_IN_NAME.search(model)
    return float(named[1]) * (1e6 if named[2] in "mM" else 1e9) if named else _UNKNOWN_MODEL
