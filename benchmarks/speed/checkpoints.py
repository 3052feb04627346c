"""What a job's checkpoints cost, and what a kill loses, with real runners that are really killed.

A LoRA job and a full fine-tune of SmolLM2-135M run side by side, with a thread each. Each is killed
three times, and a new runner goes on with it. A kill loses the time since the last checkpoint that
is on disk. Without checkpoints it would lose the whole job so far.
"""

import argparse
import json
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from statistics import median

import psutil

from tests.support.smol import MODEL as SMOL
from trainsmith.compute import boot_pod, connect, delete_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.config import CheckpointsConfig, ComputeConfig, JobLimits, SandboxConfig
from trainsmith.engine import TrainRequest
from trainsmith.errors import never_interrupt
from trainsmith.runs.messages import Lease
from trainsmith.store.home import Home

# After each start, in units of `checkpoints.job_seconds`: early, midway and late in an interval.
_KILLS = (0.95, 1.15, 1.55)
_KINDS = {"LoRA": "model.lora.rank = 16", "full": ""}
_STEPS, _JOB = 3000, "a" * 32
_HEADER = """\
| Job | Checkpoints | Seconds each | Share of the job's time | Seconds lost at a kill | \
Lost without checkpoints | Steps trained again | Peak memory |
|---|---|---|---|---|---|---|---|"""


@dataclass
class _Try:
    """One runner's part of the job, on the wall clock, from its first step to its kill."""

    began: float
    killed: float
    peak_bytes: int
    resumed: int
    reached: int
    # By step, when each checkpoint was saved and how long training stood still for it.
    saves: dict[int, tuple[float, float]]


def main(model: str = SMOL, seconds: float = CheckpointsConfig().job_seconds) -> None:
    """Print a row for each kind of job."""
    with ThreadPoolExecutor() as threads:
        rows = list(threads.map(lambda kind: _row(kind, model, seconds), _KINDS))
    print(f"{model}, with checkpoints.job_seconds = {seconds:g}:\n", _HEADER, *rows, sep="\n")


def _row(kind: str, model: str, seconds: float) -> str:
    request = _request(_KINDS[kind], model, seconds)
    with tempfile.TemporaryDirectory() as folder:
        # The last only shows where the job goes on from.
        lengths = (*(share * seconds for share in _KILLS), 0)
        tries = [_train_for(Home(Path(folder)), request, length) for length in lengths]
    killed, lost, again = tries[:-1], [], []
    for each, following in zip(killed, tries[1:], strict=True):
        lost.append(each.killed - each.saves.get(following.resumed, (each.began,))[0])
        again.append(each.reached - following.resumed)
    spans = [each.killed - each.began for each in killed]
    kept = accumulate(span - loss for span, loss in zip(spans, lost, strict=True))
    costs = [cost for each in killed for _, cost in each.saves.values()]
    cells = (
        kind,
        str(len(costs)),
        _spread(costs, ".2f"),
        f"{sum(costs) / sum(spans):.1%}",
        _spread(lost, ".1f"),
        _spread([done + loss for done, loss in zip(kept, lost, strict=True)], ".0f"),
        f"{sum(again)} of {killed[-1].reached}",
        f"{max(each.peak_bytes for each in tries) / 1e9:.2f} GB",
    )
    return f"| {' | '.join(cells)} |"


def _spread(values: list[float], form: str) -> str:
    if not values:
        return "none"
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _train_for(home: Home, request: TrainRequest, seconds: float) -> _Try:
    compute, name = LocalCompute(home), uuid.uuid4().hex
    boot_pod(compute, home.store, name, ComputeConfig(), never_interrupt)
    (process,) = (each for each in psutil.Process().children() if _is_named(each, name))
    with connect(home.store, Lease(pod=name, number=1)) as runner, ThreadPoolExecutor() as threads:
        try:
            training = threads.submit(runner.train, _JOB, request, lambda _: None, never_interrupt)
            began, peak = None, 0
            while began is None or time.time() < began + seconds:
                if training.done():
                    raise RuntimeError(f"the job ended before its kill: {training.result().fault}")
                peak = max(peak, process.memory_info().rss)
                if began is None and (steps := _events(home, name, "training_step")):
                    began = steps[0][0]
                time.sleep(0.1)
            process.kill()
            killed = time.time()
        finally:
            delete_pod(compute, home.store, name)
    resumed = [step for _, step, _ in _events(home, name, "training_resumed")]
    saves = {step: (at, cost) for at, step, cost in _events(home, name, "checkpoint_saved")}
    reached = _events(home, name, "training_step")[-1][1]
    return _Try(began, killed, peak, max(resumed, default=0), reached, saves)


def _is_named(process: psutil.Process, name: str) -> bool:
    with suppress(psutil.Error):
        return any(word.endswith(name) for word in process.cmdline())
    return False


def _events(home: Home, pod: str, kind: str) -> list[tuple[float, int, float]]:
    """The time, step and seconds of each."""
    lines = home.log(pod).read_text().split("\n")[:-1]
    return [
        (
            datetime.fromisoformat(each["timestamp"]).timestamp(),
            each["step"],
            each.get("seconds", 0),
        )
        for each in (json.loads(line) for line in lines if f'"event": "{kind}"' in line)
    ]


def _request(more: str, model: str, seconds: float) -> TrainRequest:
    """A job that outlasts the benchmark. What its rows say has no bearing on a checkpoint."""
    chats = (
        [("user", f"Start with {n}, plus {n % 7}, plus {n % 11}."), ("assistant", str(n % 97))]
        for n in range(400)
    )
    rows = ({"messages": [{"role": r, "content": text} for r, text in chat]} for chat in chats)
    config = (
        f"[sft]\nmodel.name = '{model}'\nmax_steps = {_STEPS}\ndata.name = 'rows.jsonl'\n"
        f"data.batch_size = 8\noptim.lr = 1e-5\n{more}\n"
    )
    return TrainRequest(
        files={"config.toml": config, "rows.jsonl": "\n".join(map(json.dumps, rows))},
        seed=0,
        limits=JobLimits(base_models=(model,), max_trained_tokens=10**8),
        sandbox=SandboxConfig(),
        checkpoint_seconds=seconds,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--seconds", type=float, default=CheckpointsConfig().job_seconds)
    main(**vars(parser.parse_args()))
