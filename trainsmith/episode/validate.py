"""The probe's verdict on the job that a turn submitted."""

import re
from pathlib import Path

from trainsmith.config import JobLimits
from trainsmith.episode.duplicates import finished_twin, job_id
from trainsmith.jobs.config import JobConfig, parse_job_config
from trainsmith.jobs.probe import check_job
from trainsmith.models.loading import locate
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import JobPlan
from trainsmith.runs.run import Run
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox
from trainsmith.types import Verdict

_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(\d{1,4}(?:\.\d{1,3})?)([mb])(?![a-z\d])", re.IGNORECASE)
_BYTES_PER_PARAMETER, _UNKNOWN_MODEL = 2, 1e9


def judge(episode: StoredEpisode, number: int, sandbox: Sandbox | None) -> Verdict:
    turn, assignment = episode.turn(number), episode.assignment
    if stored := turn.verdict.find():
        return stored
    files, seed = turn.applied.read().files, assignment.training_seed
    return turn.verdict.commit(
        check_job(files, assignment.config, assignment.task, sandbox=sandbox, seed=seed)
    )


def plan_job(run: Run, episode: StoredEpisode) -> JobPlan:
    files, limits = episode.accepted_job()[0], run.config.job
    job, _ = parse_job_config(files[CONFIG], limits)
    size = expected_size(job, limits) if job else 0.0
    # Nobody looks for a twin among revisions.
    if episode.rerun or not run.config.tasks.share_twins:
        return JobPlan(size=size)
    # One that has begun may have weights on a pod, and takes a lease to clear them away.
    shared = episode.training_began.find() is None and finished_twin(run, episode) is not None
    return JobPlan(size=size, key=job_id(run, episode, files), shared=shared)


def expected_size(job: JobConfig, limits: JobLimits) -> float:
    """Tokens times parameters. The pool learns how that relates to seconds."""
    tokens = 0
    if sft := job.sft:
        tokens += min(sft.max_steps * sft.batch_size * sft.seq_len, limits.trained_tokens)
    if rl := job.rl:
        reply = min(rl.max_completion_tokens or rl.seq_len, rl.seq_len)
        tokens += min(rl.max_steps * rl.batch_size * reply, limits.max_sampled_tokens)
    return tokens * _parameters(job.base_model)


def _parameters(model: str) -> float:
    """Roughly, and with nothing downloaded."""
    if stored := sum(file.stat().st_size for file in Path(locate(model)).glob("*.safetensors")):
        return stored / _BYTES_PER_PARAMETER
    named = _SIZE_IN_NAME.search(model)
    return float(named[1]) * (1e6 if named[2] in "mM" else 1e9) if named else _UNKNOWN_MODEL
