"""Follows a prime-rl run to its end, and tells the job's faults from the host's.

The job's are raised as JobFault. All else is an OSError, which never becomes a reward.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainsmith.config import PrimeRlConfig
from trainsmith.engine.prime_rl.outputs import Outputs
from trainsmith.engine.prime_rl.relay import Relay
from trainsmith.engine.tally import MAX_EMPTY_BATCHES, Tally, diverged, out_of_memory, tied
from trainsmith.errors import Interrupt, JobFault
from trainsmith.jobs.stages import RlConfig
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.types import Training
from trainsmith.utils.processes import Child

_POLL_SECONDS = 0.2


@dataclass
class Watch:
    job: RlConfig
    waits: PrimeRlConfig
    tally: Tally
    relay: Relay
    outputs: Outputs
    launcher: Child

    def follow(self, report: Callable[[Training], None], interrupt: Interrupt) -> Path:
        """The folder of the last step's weights."""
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
                report(self.tally.training(curve, self.outputs.updates))
                self.tally.check_time()
            if self.outputs.diverged:
                raise diverged()
            # Its shutdown can hang for minutes, and adds nothing to the weights.
            if weights:
                return weights
            if status is not None:
                raise self._why_it_ended(status)
            if self.tally.began:
                self._check_progress(now, max(stepped, self.tally.began))
            elif now - launched > self.waits.start_seconds:
                raise self._host_fault(f"began no rollout in {self.waits.start_seconds:g} s")

    def _check_progress(self, now: float, stepped: float) -> None:
        """prime-rl has no such check: with every rollout failing it would run for ever."""
        health, patience = self.relay.health, self.waits.stall_seconds
        trainer_has_work = len(self.outputs.curve) > self.outputs.updates
        moved = stepped if trainer_has_work else max(stepped, self.relay.last_sampled)
        stalled, wasted = now - moved > patience, health.wasted["job"] + health.wasted["host"]
        if wasted >= (1 if stalled else MAX_EMPTY_BATCHES) * self.job.batch_size:
            if health.wasted["host"] < health.wasted["job"]:
                why = f"{wasted:,} rollouts in a row ended in an error or had no reply."
                raise self.tally.no_signal(self.job.seq_len, why)
            raise self._host_fault(f"cannot sample: {health.host_error}")
        if stalled and not trainer_has_work and self.relay.job_seconds > patience / 2:
            message = f"the environment kept the model waiting for {self.relay.job_seconds:.0f} s."
            raise JobFault("stalled", message, ENVIRONMENT)
        if stalled:
            raise self._host_fault(
                f"hung: it stayed at step {self.outputs.updates} for {patience:g} s"
            )

    def _why_it_ended(self, status: int) -> Exception:
        # Before the first rollout, the job has had no say in how much memory is needed.
        if self.tally.began and self.outputs.logged("trainer", "CUDA out of memory"):
            return out_of_memory()
        if self.outputs.logged("orchestrator", "consecutive empty train batches"):
            return self.tally.no_signal(self.job.seq_len, tied(MAX_EMPTY_BATCHES))
        return self._host_fault(f"ended with status {status} and no weights")

    def _host_fault(self, what: str) -> OSError:
        return OSError(f"prime-rl {what}\n{self.outputs.last_words()}".strip())
