"""What workflows pass around: names and small numbers. All else is in the store."""

from typing import Any, Literal

from trainsmith.config import ComputeConfig, RunpodConfig
from trainsmith.config import RetryConfig as RetryConfig
from trainsmith.records import Frozen, Outcome, RunState

Queue = Literal["trainsmith", "agent", "agent-hosted", "probe", "train", "eval", "update", "pool"]
WORKFLOW_QUEUE: Queue = "trainsmith"


def step_workflow_id(run: str, step: int) -> str:
    return f"{run}/s{step:03}"


class RunOpening(Frozen):
    """`settings` is whatever the user started the workflow with."""

    settings: Any
    workflow_id: str


class RunPlan(Frozen):
    """The part of a run's config that steers its workflows. The seed is not part of it.

    `runpod` is there only if pods are rented. `tripped` is the breaker's reason to play no step.
    """

    name: str
    steps: int
    steps_done: int
    max_turns: int
    max_attempts: int
    pool_id: str
    compute: ComputeConfig
    retry: RetryConfig
    agent_queue: Queue = "agent"
    head_will_expire: bool = False
    runpod: RunpodConfig | None = None
    held_out_left: bool = False
    failed_share: float = 0.5
    tripped: str | None = None


class RunEnding(Frozen):
    run: str
    state: RunState
    error: str | None = None
    breaker: bool = False


class RunSummary(Frozen):
    name: str
    steps_done: int
    adapter: str | None
    state: RunState = "finished"


class StepRef(Frozen):
    run: str
    step: int


class StepInput(Frozen):
    plan: RunPlan
    step: int


class BaselineRef(Frozen):
    run: str
    model: str
    family: str
    variant: int
    edition: int = 0


class StepWork(Frozen):
    """What a step still lacks. `size` and `held_out` count its finished episodes too.

    After a run's last step there may be one more with held-out episodes alone, and no `update`.
    """

    baselines: list[BaselineRef]
    episodes: list[str]
    size: int
    update: bool = True
    held_out: int = 0


class StepSummary(Frozen):
    episodes: int
    mean_reward: float | None
    updated: bool


class EpisodeRef(Frozen):
    run: str
    episode: str


class EpisodeInput(Frozen):
    plan: RunPlan
    episode: str


class EpisodeFailure(EpisodeRef):
    cause: str
    workflow_id: str


class EpisodeSummary(Frozen):
    outcome: Outcome
    reward: float | None


class TurnRef(EpisodeRef):
    turn: int


TurnEnd = Literal["continued", "submitted", "out_of_context"]


class Lease(Frozen):
    """A runner refuses a `number` below the highest that it has seen."""

    pod: str
    number: int


class LeasedEpisode(EpisodeRef):
    lease: Lease


class LeasedRun(Frozen):
    run: str
    lease: Lease


class LeasedBaseline(Frozen):
    baseline: BaselineRef
    lease: Lease


class LeaseRequest(Frozen):
    """`ticket` names the request, so asking again changes nothing."""

    ticket: str
    workflow_id: str
    run_id: str
    run: str = ""


class LeaseAnswer(Frozen):
    """With neither a lease nor an error, the pool only wants to know that the asker is alive."""

    ticket: str
    lease: Lease | None = None
    error: str | None = None
    over_budget: bool = False


class LeaseReturn(Frozen):
    ticket: str
    pod_lost: bool = False


class PoolCall(Frozen):
    plan: RunPlan
    request: LeaseRequest


class PodRef(Frozen):
    """`payer` is the run that a pod is bought for."""

    name: str
    compute: ComputeConfig
    payer: str = ""


class PoolRound(Frozen):
    pool: str
    runpod: RunpodConfig
    pods: list[str]


class Survey(Frozen):
    """Which of a pool's pods are `gone`, and all that the ledger has `recorded` for it."""

    gone: list[str]
    recorded: list[str]


class Setbacks(Frozen):
    """Since the last pod that started. `dry_since` is when Runpod first had none to give."""

    not_before: float = 0.0
    cautious: bool = False
    failed_boots: int = 0
    dry_since: float | None = None
    stopped_by: str | None = None


class PooledPod(Frozen):
    """`due` is when a lease runs out or, with no holder, when the idle pod is deleted."""

    name: str
    due: float
    holder: LeaseRequest | None = None
    lease_number: int = 0
    overdue: bool = False


class PoolState(Frozen):
    """The pool's input, and all that it carries through continue-as-new."""

    compute: ComputeConfig
    retry: RetryConfig
    pods: list[PooledPod] = []
    waiting: list[LeaseRequest] = []
    runpod: RunpodConfig | None = None
    setbacks: Setbacks = Setbacks()
