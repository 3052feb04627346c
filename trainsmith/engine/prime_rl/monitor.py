"""Follows a prime-rl run to its end, and tells the job's faults from the host's.

The job's are raised as JobFault. All else is an OSError, which never becomes a reward.

The job's clock runs from when the trainer is ready until its last update, less the time that it
spends compiling and saving checkpoints. The limit is checked only on progress, so a hang is never
taken for a slow job.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainsmith.config import PrimeRlConfig
from trainsmith.engine import Report
from trainsmith.engine.prime_rl.commands import POLL_SECONDS
from trainsmith.engine.prime_rl.outputs import Outputs
from trainsmith.engine.prime_rl.relay import Relay
from trainsmith.engine.prime_rl.resume import Resume, Saved
from trainsmith.engine.usage import MAX_EMPTY_BATCHES, JobUsage, diverged, out_of_memory, tied
from trainsmith.errors import Interrupt, JobFault
from trainsmith.jobs.sft_data import Batch
from trainsmith.jobs.stages import RlConfig
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.utils.processes import Child

# The orchestrator may write a step's reward after the trainer has saved that step's weights.
_LAST_REWARD_SECONDS = 20


@dataclass
class Monitor(ABC):
    """Follows one stage of `steps` steps, and stops it if it fails or stalls."""

    steps: int
    waits: PrimeRlConfig
    usage: JobUsage
    resume: Resume
    outputs: Outputs
    launcher: Child
    has_started: bool = field(default=False, init=False)

    def follow(self, report: Report, interrupt: Interrupt) -> Path | None:
        """Report until training ends. Returns the folder of the last weights, if any changed."""
        self._await_start(interrupt)
        stepped, progress, done = time.monotonic(), (0, 0, 0), (0, 0)
        recorded = self.outputs.updates
        while True:
            interrupt()
            self._serve()
            # In this order, since each of these is written before the one above it.
            status, weights = self.launcher.poll(), self.outputs.weights(self.steps)
            self.outputs.refresh()
            self.usage.add_seconds(-self.outputs.new_compile_seconds())
            self.usage.add_seconds(-self.outputs.new_saving_seconds())
            curve, updates = self.outputs.curve, self.outputs.updates
            if progress != (progress := (len(curve), updates, len(self.outputs.losses))):
                stepped = time.monotonic()
                if updates == self.steps:
                    self.usage.pause()
                training = self.usage.training(curve, self._count())
                recorded = self._record_checkpoint(recorded)
                report(training)
            # While the trainer has work it may be compiling, which is known only afterwards.
            sampled = done[1] if len(curve) > updates else self.usage.sampled_tokens
            if done != (done := (updates, sampled)):
                self.usage.check_time()
            if self.outputs.diverged:
                raise diverged()
            # Its shutdown can hang for minutes, and adds nothing to the weights.
            late = status is not None or time.monotonic() > stepped + _LAST_REWARD_SECONDS
            if weights and (late or not self._awaits_rewards()):
                return weights
            if status is not None:
                return self._ended_early(status)
            if not weights:
                self._check_progress(stepped)

    def _await_start(self, interrupt: Interrupt) -> None:
        """Until then the job has had no say in what happens, so every fault is the host's."""
        deadline = time.monotonic() + self.waits.start_seconds
        while True:
            interrupt()
            status = self.launcher.poll()
            if self.outputs.trainer_is_ready and self._has_work():
                self.has_started = True
                self.outputs.note_beginning()
                return self.usage.begin()
            if status is not None:
                raise self._host_fault(f"ended with status {status} before its first step")
            if time.monotonic() > deadline:
                raise self._host_fault(f"did not start in {self.waits.start_seconds:g} s")
            time.sleep(POLL_SECONDS / 4)

    def _record_checkpoint(self, recorded: int) -> int:
        """Record the last checkpoint whose metrics are all in, and delete the older ones."""
        outputs = self.outputs
        step = max((each for each in outputs.checkpoints if each <= self._measured()), default=0)
        if step > recorded and not outputs.diverged and self.resume.record(self.saved_at(step)):
            recorded = step
        outputs.remove_old_steps(but={recorded, *(s for s in outputs.checkpoints if s > step)})
        return recorded

    @abstractmethod
    def saved_at(self, step: int) -> Saved:
        """The job as it was after a step that has just ended."""

    @abstractmethod
    def _measured(self) -> int:
        """The steps whose metrics have all been read."""

    def _has_work(self) -> bool:
        return True

    def _awaits_rewards(self) -> bool:
        return False

    def _serve(self) -> None:
        time.sleep(POLL_SECONDS)

    @abstractmethod
    def _count(self) -> int:
        """Count what the new steps used, and return the number of RL updates."""

    def _check_progress(self, stepped: float) -> None:
        if time.monotonic() - stepped > (limit := self.waits.stall_seconds):
            stayed = f"it stayed at step {self.outputs.updates} for {limit:g} s"
            raise self._host_fault(f"hung: {stayed}")

    def _ended_early(self, status: int) -> Path | None:
        if self.outputs.logged("trainer", "CUDA out of memory"):
            raise out_of_memory()
        raise self._host_fault(f"ended with status {status} and no weights")

    def _host_fault(self, what: str) -> OSError:
        return OSError(f"prime-rl {what}\n{self.outputs.log_tails()}".strip())


@dataclass
class SftMonitor(Monitor):
    """Follows `sft`, whose steps train on `batches`."""

    batches: Sequence[Batch]

    def saved_at(self, step: int) -> Saved:
        """The job as it was after a step that has just ended."""
        tokens = sum(batch.tokens for batch in self.batches[:step])
        then = {"losses": self.usage.losses[:step], "trained_tokens": tokens}
        return Saved(command="sft", step=step, used=self.usage.used().model_copy(update=then))

    def _measured(self) -> int:
        return len(self.outputs.losses)

    def _count(self) -> int:
        for step in range(len(self.usage.losses), len(self.outputs.losses)):
            self.usage.losses.append(self.outputs.losses[step])
            self.usage.add_trained_tokens(self.batches[step].tokens, step)
        return 0


@dataclass
class RlMonitor(Monitor):
    """Follows `rl`, and relays its rollouts. They wait until the trainer is ready too."""

    job: RlConfig
    relay: Relay

    def saved_at(self, step: int) -> Saved:
        """Sampling runs ahead. What is sampled again after a resume must count only then."""
        taken = sum(count for each, count in self.outputs.rollouts.items() if each <= step)
        ahead = self.relay.tokens_after(taken) if step < self.steps else 0
        sampled = self.usage.sampled_tokens - ahead
        used = self.usage.used().model_copy(update={"sampled_tokens": sampled})
        curve = self.outputs.curve[:step]
        return Saved(command="rl", step=step, used=used, curve=curve, prompts=self.relay.prompts)

    def _measured(self) -> int:
        return min(self.outputs.updates, len(self.outputs.curve))

    def _has_work(self) -> bool:
        return self.relay.is_called()

    def _awaits_rewards(self) -> bool:
        return len(self.outputs.curve) < self.steps

    def _serve(self) -> None:
        # prime-rl would go on to fill a batch that it never trains on.
        if len(self.outputs.curve) < self.steps and self.outputs.updates < self.steps:
            self.relay.pump(POLL_SECONDS)
        else:
            super()._serve()

    def _count(self) -> int:
        return self.outputs.updates

    def _check_progress(self, stepped: float) -> None:
        """prime-rl has no such check: with every rollout failing it would run for ever."""
        health, limit = self.relay.health, self.waits.stall_seconds
        shipped = len(self.outputs.curve)
        trainer_has_work = shipped > self.outputs.updates or shipped == self.steps
        moved = stepped if trainer_has_work else max(stepped, self.relay.last_sampled)
        stalled = time.monotonic() - moved > limit
        wasted = health.wasted["job"] + health.wasted["host"]
        if wasted >= (1 if stalled else MAX_EMPTY_BATCHES) * self.job.batch_size:
            if health.wasted["host"] < health.wasted["job"]:
                why = f"{wasted:,} rollouts in a row ended in an error or had no reply."
                raise self.usage.no_signal(self.job.seq_len, why)
            raise self._host_fault(f"cannot sample: {health.host_error}")
        if stalled and not trainer_has_work and self.relay.job_seconds > limit / 2:
            message = f"the environment kept the model waiting for {self.relay.job_seconds:.0f} s."
            raise JobFault("stalled", message, ENVIRONMENT)
        super()._check_progress(moved)

    def _ended_early(self, status: int) -> Path | None:
        """A model that has mastered its rows ties too, and what it has learned is kept."""
        if not self.outputs.logged("orchestrator", "consecutive empty train batches"):
            return super()._ended_early(status)
        if (latest := self.outputs.last_broadcast()) or self.usage.can_keep_sft:
            return latest
        raise self.usage.no_signal(self.job.seq_len, tied(MAX_EMPTY_BATCHES))
