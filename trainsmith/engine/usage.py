"""Counts what a job uses against its limits, the same way under every engine."""

import time
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

from trainsmith.config import JobLimits
from trainsmith.errors import JobFault
from trainsmith.jobs.environment import Finding, RolloutResult
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.types import Frozen, Problem, Training

# prime-rl gives up after this many batches in a row with nothing to learn from.
MAX_EMPTY_BATCHES = 10
# Larger ones overflow as they are added up, which would pass for a fault of the host.
_LARGEST_REWARD = 1e100


class Used(Frozen):
    """What a job had used at a checkpoint. What it used after that is lost with the work."""

    sampled_tokens: int
    trained_tokens: int
    losses: list[float]
    overlong_prompts: int
    reward_errors: int
    first_reward_error: Problem | None
    seconds: float


@dataclass
class JobUsage:
    """What a job has used so far. Its methods raise JobFault once a limit is passed."""

    limits: JobLimits
    sampled_tokens: int = 0
    trained_tokens: int = 0
    rows_used: int = 0
    long_rows: int = 0
    losses: list[float] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    overlong_prompts: int = 0
    reward_errors: int = 0
    first_reward_error: Problem | None = None
    running_since: float | None = None
    _seconds: float = 0.0

    def begin(self) -> None:
        """Start the clock, at a stage's first step. Loading the model is not the job's time."""
        self.running_since = self.running_since or time.monotonic()

    def pause(self) -> None:
        """Stop the clock, until a stage begins."""
        self._seconds, self.running_since = self.seconds, None

    def add_seconds(self, seconds: float) -> None:
        """Count time that the clock missed, or with a negative number, take back the host's."""
        self._seconds += seconds

    def used(self) -> Used:
        """The counts to keep with a checkpoint."""
        return Used(**{name: getattr(self, name) for name in Used.model_fields})

    def restore(self, used: Used) -> None:
        """Go on from a checkpoint's counts, with the clock stopped."""
        vars(self).update({name: copy(value) for name, value in used if name != "seconds"})
        self._seconds, self.running_since = used.seconds, None

    def check_turn(self, turn: int) -> None:
        """Refuse a rollout that has too many turns."""
        if turn > self.limits.max_turns:
            message = f"a rollout went on past {self.limits.max_turns} turns."
            raise JobFault("max_turns", message, ENVIRONMENT)

    def add_tokens(self, count: int) -> None:
        """Count sampled tokens."""
        self.sampled_tokens += count
        if self.sampled_tokens > self.limits.max_sampled_tokens:
            message = f"training sampled over {self.limits.max_sampled_tokens:,} tokens."
            raise JobFault("token_limit", message, CONFIG)

    def add_trained_tokens(self, count: int, steps_before: int) -> None:
        """Count the tokens of one supervised batch."""
        self.trained_tokens += count
        if self.trained_tokens > (limit := self.limits.trained_tokens):
            message = f"[sft] would train on over {limit:,} tokens; {steps_before} steps fit."
            raise JobFault("token_limit", message, CONFIG)

    def check_time(self) -> None:
        """Refuse a job that has run too long.

        Call it only on a sign of progress, so that a host that hangs is not the job's fault.
        """
        if (limit := self.limits.max_seconds) and self.seconds > limit:
            raise JobFault("time_limit", f"training took over {limit:,g} seconds.", CONFIG)

    def check_rewards(self, results: Sequence[RolloutResult]) -> None:
        """Refuse rewards that are not finite, or are huge."""
        if not all(abs(result.reward) <= _LARGEST_REWARD for result in results):
            message = f"a reward is not a finite number within {_LARGEST_REWARD:g} of zero."
            raise JobFault("bad_reward", message, ENVIRONMENT)

    def take(self, findings: list[Finding]) -> None:
        """Count the reward errors among `findings`, and empty that list."""
        failures = [f for f in findings if f.cause in {"reward_error", "bad_reward"}]
        self.reward_errors += len(failures)
        if failures and not self.first_reward_error:
            self.first_reward_error = failures[0].problem()
        findings.clear()

    def training(self, curve: Sequence[float | None], updates: int) -> Training:
        """The record of the training so far, given RL's reward curve and number of updates."""
        return Training(
            curve=list(curve),
            losses=list(self.losses),
            trained_tokens=self.trained_tokens,
            rows_used=self.rows_used,
            long_rows=self.long_rows,
            updates=len(self.losses) + updates,
            sampled_tokens=self.sampled_tokens,
            seconds=self.seconds,
            reward_errors=self.reward_errors,
            first_reward_error=self.first_reward_error,
        )

    def no_signal(self, seq_len: int, why: str) -> JobFault:
        """The fault of a job that has nothing to learn from."""
        if self.overlong_prompts and not self.sampled_tokens:
            message = f"seq_len ({seq_len}) leaves no room for a reply to any prompt."
            return JobFault("prompt_too_long", message, CONFIG)
        return JobFault("no_learning_signal", why, ENVIRONMENT)

    @property
    def seconds(self) -> float:
        """Its time so far. Not counted without a limit, so that a local run repeats exactly."""
        if not self.limits.max_seconds:
            return 0.0
        running = time.monotonic() - self.running_since if self.running_since else 0
        return max(0.0, self._seconds + running)

    @property
    def can_keep_sft(self) -> bool:
        """Whether a supervised model stands as the result, if its rollouts are all tied."""
        return bool(self.losses and self.sampled_tokens)


def tied(steps: int) -> str:
    """The message for a job whose rewards never differed within a group."""
    return f"rewards were tied within every group for {steps} steps in a row."


def diverged() -> JobFault:
    """The fault of a job whose gradient or weights are not finite."""
    return JobFault("diverged", "the gradient is no longer a finite number.", CONFIG)


def out_of_memory() -> JobFault:
    """The fault of a job that does not fit the GPU."""
    return JobFault("out_of_memory", "the batch does not fit the GPU.", CONFIG)
