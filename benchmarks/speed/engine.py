"""The built-in engine against TRL's `GRPOTrainer`, on the same multi-turn jobs with tools.

The nano job is the `calc_chain` example, with 6 steps of 32 rollouts. SmolLM2's has 4 steps of 16
on a one-tool task, with LoRA rank 8. Loading and saving the model are not timed. The engine's time
includes verifiers and its sandbox.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.speed.workloads import LIMITS, WORKLOADS, Run, Workload
from trainsmith.config import ComputeConfig, SandboxConfig
from trainsmith.engine import WEIGHTS_FILE, Engine, GenerateRequest, TrainRequest
from trainsmith.engine.factory import make_engine
from trainsmith.errors import never_interrupt
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.stages import RlConfig
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox

_HEADER = """\
| Model | Trainer | Rollouts | Rollouts/s | Sampled tokens | First reward | Last reward | Ratio |
|---|---|---|---|---|---|---|---|"""


def main(models: Sequence[str] = tuple(WORKLOADS), threads: int = 2) -> None:
    """Print both trainers' speed on each model."""
    with Sandbox() as sandbox:
        # It sets torch's threads for the whole process, and so for TRL too.
        engine = make_engine(sandbox, ComputeConfig(device="cpu", threads=threads))
        # Not counted: the first run of each pays for lazy imports.
        _run_both(engine, WORKLOADS["nano"], seed=0)
        rows = [row for model in models for row in _compare(engine, WORKLOADS[model])]
    print(f"Training on {threads} threads:\n", _HEADER, *rows, sep="\n")


def _compare(engine: Engine, workload: Workload) -> list[str]:
    """The two take turns, so that a slow period of the machine falls on both."""
    ours, theirs = zip(
        *(_run_both(engine, workload, seed) for seed in range(workload.seeds)), strict=True
    )
    ratio = sum(run.seconds for run in theirs) / sum(run.seconds for run in ours)
    return [
        _row(_job(workload), "TRL", theirs, ""),
        _row(_job(workload), "built-in", ours, f"{ratio:.2f}"),
    ]


def _row(job: RlConfig, trainer: str, runs: Sequence[Run], ratio: str) -> str:
    rollouts = len(runs) * job.max_steps * job.batch_size
    cells = (
        job.base_model.rpartition("/")[2],
        trainer,
        f"{rollouts:,}",
        f"{rollouts / sum(run.seconds for run in runs):.3g}",
        f"{sum(run.sampled_tokens for run in runs):,}",
        *(f"{fmean(run.curve[step] for run in runs):.2f}" for step in (0, -1)),
        ratio,
    )
    return f"| {' | '.join(cells)} |"


def _run_both(engine: Engine, workload: Workload, seed: int) -> tuple[Run, Run]:
    from benchmarks.speed import trl_side

    job = _job(workload)
    ours, questions = _train(engine, workload, seed)
    if len(questions) * job.group_size != job.max_steps * job.batch_size:
        raise RuntimeError("a question came twice, so TRL cannot be given the same ones")
    return ours, trl_side.train(workload, job, seed, questions)


def _train(engine: Engine, workload: Workload, seed: int) -> tuple[Run, list[str]]:
    """The run and its questions. Its time has the sandbox's start, but not the final save."""
    loading = GenerateRequest(base_model=_job(workload).base_model, temperature=1, prompts=[])
    engine.generate(loading, None, never_interrupt)
    engine.forget()
    request = TrainRequest(files=workload.files, seed=seed, limits=LIMITS, sandbox=SandboxConfig())
    with tempfile.TemporaryDirectory() as folder:
        weights, times = Path(folder) / WEIGHTS_FILE, [time.perf_counter()]
        training = engine.train(
            request, weights, lambda _: times.append(time.perf_counter()), never_interrupt
        )
    if training.fault:
        raise RuntimeError(f"the job failed: {training.fault}")
    curve = [reward or 0.0 for reward in training.curve]
    return Run(times[-1] - times[0], training.sampled_tokens, curve), list(training.prompts)


def _job(workload: Workload) -> RlConfig:
    job, problems = parse_job_config(workload.files[CONFIG], LIMITS)
    if job is None or job.rl is None:
        raise ValueError(problems)
    return job.rl


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    main([arguments.model] if arguments.model else tuple(WORKLOADS), arguments.threads)
