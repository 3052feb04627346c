"""Follows a prime-rl run to its end, and tells the job's faults from the host's.

The job's are raised as JobFault. All else is an OSError, which never becomes a reward.
"""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainsmith.config import PrimeRlConfig
from trainsmith.engine import Report
from trainsmith.engine.prime_rl.relay import Relay
from trainsmith.engine.usage import MAX_EMPTY_BATCHES, JobUsage, diverged, out_of_memory, tied
from trainsmith.errors import Interrupt, JobFault
from trainsmith.jobs.stages import RlConfig
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.utils.processes import Child

_POLL_SECONDS = 0.2
# Over all rollouts. `effective`, and the console's figure, leave out the groups that tied.
_REWARD = "train/agg/all/agent/reward/mean"
_LOGS = ("trainer", "orchestrator", "inference", "envs/train/job")
_SEARCHED_BYTES = 2**20
# torchrun ends every failure with a ChildFailedError, after the one that says what went wrong.
_ERROR = re.compile(r"(?<!ChildFailed)(Error|Exception): ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Outputs:
    """Reads the metrics, logs and weights that prime-rl writes under its output folder."""

    def __init__(self, folder: Path, launcher_log: Path) -> None:
        self._folder = folder
        self._logs = {"rl": launcher_log} | {name: folder / f"logs/{name}.log" for name in _LOGS}
        self._read: dict[Path, int] = {}
        self._rewards: dict[int, float] = {}
        self.updates = 0
        self.diverged = False

    @property
    def curve(self) -> list[float | None]:
        """The job's own mean reward at each step that the orchestrator has shipped."""
        return [self._rewards.get(step + 1) for step in range(max(self._rewards, default=0))]

    def refresh(self) -> None:
        """Read the metrics that were written since the last call."""
        for row in self._new_rows(self._folder / "run_default" / "metrics.jsonl"):
            if _REWARD in row:
                self._rewards[int(row["step"])] = row[_REWARD]
        for row in self._new_rows(self._folder / "metrics.jsonl"):
            if "optim/lr" in row:
                self.updates = max(self.updates, int(row["step"]))
                # A value that is not finite is left out of its row.
                self.diverged |= "optim/grad_norm" not in row

    def weights(self, step: int) -> Path | None:
        """The folder of that step's weights, once it is complete."""
        folder = self._folder / "weights" / f"step_{step}"
        return folder if (folder / "STABLE").exists() else None

    def logged(self, process: str, words: str) -> bool:
        """Whether the end of a process's log has these words."""
        return words in _end_of(self._logs[process])

    def log_tails(self) -> str:
        """The last error and the last line of each log, since the logs go with the pod."""
        said = []
        for process, log in self._logs.items():
            lines = _COLOUR.sub("", _end_of(log)).strip().splitlines()
            errors = [line for line in lines if _ERROR.search(line)]
            quoted = dict.fromkeys([*errors[-1:], *lines[-1:]])
            said += [f"{process}: {line.strip()[-180:]}" for line in quoted]
        return "\n".join(said)

    def _new_rows(self, path: Path) -> list[dict[str, Any]]:
        try:
            with path.open("rb") as file:
                file.seek(self._read.setdefault(path, 0))
                whole_lines = b"".join(file.read().rpartition(b"\n")[:2])
        except FileNotFoundError:
            return []
        self._read[path] += len(whole_lines)
        return [json.loads(line) for line in whole_lines.splitlines()]


def _end_of(log: Path) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _SEARCHED_BYTES))
        return file.read().decode(errors="replace")
    return ""


@dataclass
class Monitor:
    """Follows one prime-rl run, and stops it if it fails or stalls."""

    job: RlConfig
    waits: PrimeRlConfig
    usage: JobUsage
    relay: Relay
    outputs: Outputs
    launcher: Child

    def follow(self, report: Report, interrupt: Interrupt) -> Path:
        """Relay and report until training ends. Returns the folder of the last weights."""
        launched = stepped = time.monotonic()
        steps = (0, 0)
        while True:
            interrupt()
            self.relay.pump(_POLL_SECONDS)
            # In this order, since each of these is written before the one above it.
            status, weights = self.launcher.poll(), self.outputs.weights(self.job.max_steps)
            self.outputs.refresh()
            curve, now = self.outputs.curve, time.monotonic()
            if steps != (steps := (len(curve), self.outputs.updates)) or weights:
                stepped = now
                report(self.usage.training(curve, self.outputs.updates))
                self.usage.check_time()
            if self.outputs.diverged:
                raise diverged()
            # Its shutdown can hang for minutes, and adds nothing to the weights.
            if weights:
                return weights
            if status is not None:
                raise self._why_it_ended(status)
            if self.usage.began:
                self._check_progress(now, max(stepped, self.usage.began))
            elif now - launched > self.waits.start_seconds:
                raise self._host_fault(f"began no rollout in {self.waits.start_seconds:g} s")

    def _check_progress(self, now: float, stepped: float) -> None:
        """prime-rl has no such check: with every rollout failing it would run for ever."""
        health, limit = self.relay.health, self.waits.stall_seconds
        trainer_has_work = len(self.outputs.curve) > self.outputs.updates
        moved = stepped if trainer_has_work else max(stepped, self.relay.last_sampled)
        stalled, wasted = now - moved > limit, health.wasted["job"] + health.wasted["host"]
        if wasted >= (1 if stalled else MAX_EMPTY_BATCHES) * self.job.batch_size:
            if health.wasted["host"] < health.wasted["job"]:
                why = f"{wasted:,} rollouts in a row ended in an error or had no reply."
                raise self.usage.no_signal(self.job.seq_len, why)
            raise self._host_fault(f"cannot sample: {health.host_error}")
        if stalled and not trainer_has_work and self.relay.job_seconds > limit / 2:
            message = f"the environment kept the model waiting for {self.relay.job_seconds:.0f} s."
            raise JobFault("stalled", message, ENVIRONMENT)
        if stalled:
            raise self._host_fault(
                f"hung: it stayed at step {self.outputs.updates} for {limit:g} s"
            )

    def _why_it_ended(self, status: int) -> Exception:
        # Before the first rollout, the job has had no say in how much memory is needed.
        if self.usage.began and self.outputs.logged("trainer", "CUDA out of memory"):
            return out_of_memory()
        if self.outputs.logged("orchestrator", "consecutive empty train batches"):
            return self.usage.no_signal(self.job.seq_len, tied(MAX_EMPTY_BATCHES))
        return self._host_fault(f"ended with status {status} and no weights")

    def _host_fault(self, what: str) -> OSError:
        return OSError(f"prime-rl {what}\n{self.outputs.log_tails()}".strip())
