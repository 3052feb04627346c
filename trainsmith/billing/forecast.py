"""What a run will cost and how long it will take, from stated assumptions. Pure arithmetic."""

import heapq
import math
import random
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated

from pydantic import Field

from trainsmith.billing.prices import cost, lease_span
from trainsmith.config import Positive, RunConfig, Section, Share
from trainsmith.runs.records import Tokens

Minutes = Annotated[float, Field(ge=0, le=10_000)]
_TRIALS = 20
# The sigma of the logarithm of what a job is expected to take, over what it takes.
_ESTIMATE_ERROR = 0.25


class Assumptions(Section):
    """The times and sizes that `plan` assumes.

    They are guesses, none of them measured on the real services. `doctor --live` prints real ones.
    """

    turns: Positive = Field(8, le=200, description="agent turns in a round")
    prompt_tokens: Positive = Field(1500, description="tokens in the first prompt")
    reply_tokens: Positive = Field(1500, description="tokens sampled in a turn")
    tool_tokens: Positive = Field(600, description="tokens of tool replies in a turn")
    valid_share: Share = Field(0.9, description="share of episodes that train a job")
    agent_minutes: Minutes = Field(3, description="until a step's jobs are written")
    boot_minutes: Minutes = Field(10, description="for a pod to boot")
    start_minutes: Minutes = Field(3, description="for the engine to start a job")
    job_minutes: Minutes = Field(12, description="median training time of a job")
    job_spread: float = Field(0.5, ge=0, le=3, description="sigma of its logarithm")
    eval_minutes: Minutes = Field(2, description="for one hidden eval")
    update_minutes: Minutes = Field(2, description="for the agent's update")


@dataclass(frozen=True)
class Estimate:
    """A run's expected time and cost. A cost is None if its price is unknown."""

    hours: float
    pod_hours: float
    tokens: Tokens
    runpod_usd: float | None
    tinker_usd: float | None
    endpoint_usd: float | None

    @property
    def usd(self) -> float | None:
        """The whole cost, if every price is known."""
        if self.runpod_usd is None or self.tinker_usd is None or self.endpoint_usd is None:
            return None
        return self.runpod_usd + self.tinker_usd + self.endpoint_usd


def at_the_limits(config: RunConfig, assumed: Assumptions) -> Assumptions:
    """Return the worst case: each episode fills its context, and each job takes all of its time."""
    agent, seconds = config.agent, config.job.max_seconds
    per_turn = max(1, agent.max_context_tokens - assumed.prompt_tokens) / agent.max_turns
    reply = min(per_turn, agent.max_turn_tokens)
    worst = {"turns": agent.max_turns, "reply_tokens": reply, "tool_tokens": per_turn - reply}
    worst |= {"valid_share": 1, "job_minutes": seconds / 60 if seconds else assumed.job_minutes}
    return assumed.model_copy(update=worst | {"job_spread": 0})


def estimate(config: RunConfig, assumed: Assumptions, pod_rate: float | None) -> Estimate:
    """Estimate a run's time and cost. `pod_rate` is in US dollars an hour."""
    draws = random.Random(0)
    minutes = pod_minutes = 0.0
    for size, times in _step_sizes(config).items():
        steps = [_step(config, size, assumed, draws) for _ in range(_TRIALS)]
        minutes += times * fmean(length for length, _ in steps)
        pod_minutes += times * fmean(paid for _, paid in steps)
    tasks, held_out = config.tasks, config.held_out
    exams = config.steps * tasks.per_step
    if config.study.kind != "eval":
        exams = min(exams, len(tasks.families) * tasks.variants)
    if held_out.every:
        exams += min(held_out.episodes, len(held_out.families) * tasks.variants)
    # Several rounds need the untrained scores on the dev items too.
    exams *= 2 if config.agent.rounds > 1 else 1
    baselines = exams * len(config.job.base_models) * assumed.eval_minutes
    pods = min(config.compute.pods, tasks.per_step * tasks.group_size)
    first_boot = 0 if _boots_for_each_step(config) else assumed.boot_minutes
    # Under first-come, the first step waits for the baselines' pods to boot, and then for the rest.
    minutes += first_boot * (1 if config.compute.schedule == "planned" else 2) + baselines / pods
    pod_hours = (pod_minutes + baselines + pods * first_boot) / 60
    tokens = _tokens(config, assumed)
    return Estimate(
        hours=minutes / 60,
        pod_hours=pod_hours,
        tokens=tokens,
        runpod_usd=None if pod_rate is None else pod_rate * pod_hours,
        tinker_usd=cost(config, tokens) if config.agent.policy == "tinker" else 0.0,
        endpoint_usd=cost(config, tokens) if config.agent.policy == "openai" else 0.0,
    )


def reserve_per_pod(config: RunConfig, pod_rate: float) -> float:
    """Return the US dollars that are reserved for one pod's boot and first lease."""
    return pod_rate * (config.compute.boot_seconds + lease_span(config)) / 3600


def _step_sizes(config: RunConfig) -> Counter[int]:
    """How many steps play each number of episodes, held-out ones included."""
    own = [config.tasks.per_step * config.tasks.group_size] * config.steps + [0]
    sizes = (size + config.held_out.episodes_at(step) for step, size in enumerate(own))
    return Counter(filter(None, sizes))


def _boots_for_each_step(config: RunConfig) -> bool:
    compute, overlaps = config.compute, config.agent.overlap and config.steps > 1
    rented = compute.is_rented and compute.schedule == "planned"
    # A baseline study has no episodes, and boots its pods once.
    return rented and not overlaps and bool(_step_sizes(config))


def _step(
    config: RunConfig, size: int, assumed: Assumptions, draws: random.Random
) -> tuple[float, float]:
    """Simulate one step, and return its minutes and its paid pod minutes."""
    limit, compute = (config.job.max_seconds or math.inf) / 60, config.compute
    # An episode's rounds are taken as one long job, whose pod stays warm while the agent thinks.
    rounds = config.agent.rounds
    overhead = rounds * (assumed.start_minutes + assumed.eval_minutes)
    overhead += (rounds - 1) * assumed.agent_minutes + (assumed.eval_minutes if rounds > 1 else 0)
    jobs = [
        min(limit, rounds * assumed.job_minutes * draws.lognormvariate(0, assumed.job_spread))
        for _ in range(math.ceil(size * assumed.valid_share))
    ]
    free_at, planned = [0.0] * min(compute.pods, len(jobs)), compute.schedule == "planned"
    if planned:
        # The first to ask find a pod at once, whatever their size.
        jobs[compute.pods :] = sorted(
            jobs[compute.pods :], key=lambda job: -job * draws.lognormvariate(0, _ESTIMATE_ERROR)
        )
    for training in jobs:
        busy = overhead + training
        heapq.heappush(free_at, heapq.heappop(free_at) + busy)
    minutes = max(free_at, default=0) + assumed.update_minutes
    if _boots_for_each_step(config):
        # The pods boot while the agent writes, and each is deleted after its last job.
        wait = max(assumed.agent_minutes, assumed.boot_minutes)
        return wait + minutes, sum(wait + end for end in free_at)
    minutes += assumed.agent_minutes
    if config.agent.overlap and config.steps > 1:
        pods = min(compute.pods, 2 * len(jobs))
        minutes = max(minutes / 2, sum(free_at) / max(pods, 1))
        return minutes, minutes * pods
    idle, boot = compute.idle_seconds / 60, assumed.boot_minutes

    def paid(end: float) -> float:
        # A pod that idles for too long is deleted, and another boots for the next step.
        return minutes if minutes - end <= idle else end + idle + boot

    return minutes, sum(map(paid, free_at))


def _tokens(config: RunConfig, assumed: Assumptions) -> Tokens:
    """Every turn pays for its whole prompt again. No cache hit is counted on."""
    turns = assumed.turns
    if (agent := config.agent).rounds > 1:
        turns = min(turns * agent.rounds, agent.max_turns)
    growth = assumed.reply_tokens + assumed.tool_tokens
    episodes = sum(size * times for size, times in _step_sizes(config).items())
    trained = config.steps * config.tasks.per_step * config.tasks.group_size
    length = min(config.agent.max_context_tokens, assumed.prompt_tokens + turns * growth)
    prefill = turns * (assumed.prompt_tokens + max(0, turns - 1) * growth / 2)
    return Tokens(
        prefill=round(episodes * prefill),
        sampled=round(episodes * turns * assumed.reply_tokens),
        trained=round(trained * length) if config.agent.train else 0,
    )
