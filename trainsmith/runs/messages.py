"""What workflows pass around: names and small numbers. All else is in the store.

A field called `run` holds a run's `ref`. None of this is trusted: see `activities/access.py`.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from trainsmith.config import ComputeConfig, RunpodConfig
from trainsmith.config import RetryConfig as RetryConfig
from trainsmith.runs.records import RunState
from trainsmith.types import Frozen, Outcome

Queue = Literal["trainsmith", "agent", "agent-hosted", "probe", "train", "eval", "update", "pool"]
WORKFLOW_QUEUE: Queue = "trainsmith"
# Tells an episode that its MCP client has stored a turn.
TURN_SIGNAL = "turn_sent"
# Raise it when a change to a workflow would not replay the histories of the last release.
WORKFLOW_VERSION = 2
# It names files, and whoever reaches Temporal can send one.
PodName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,62}$")]


def step_workflow_id(run: str, step: int) -> str:
    """Return the id of a step's workflow."""
    return f"{run}/s{step:03}"


def episode_workflow_id(run: str, episode: str) -> str:
    """Return the id of an episode's workflow."""
    return f"{run}/{episode}"


class RunOpening(Frozen):
    """A workflow's request to drive a run.

    `settings` is whatever the user started the workflow with.
    """

    settings: Any
    first_execution: str = ""


class RunPlan(Frozen):
    """The part of a run's config that steers its workflows. The seed is not part of it.

    `runpod` is there only if pods are rented. `tripped` is the breaker's reason to play no step.
    `indexed` says that the server knows our search attributes.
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
    indexed: bool = False
    overlap: bool = False
    step_size: int = 0
    rounds: int = 1
    uid: str = ""
    warning: str | None = None

    @property
    def ref(self) -> str:
        """The run's name and uid, by which activities find it."""
        return f"{self.name}@{self.uid}"

    @property
    def announces(self) -> bool:
        """Whether the pool is told of jobs before they ask."""
        return self.compute.schedule == "planned"


class RunEnding(Frozen):
    """How a run has stopped. A pause is by the `breaker`, `by_user`, or else at the cap."""

    run: str
    state: RunState
    error: str | None = None
    breaker: bool = False
    by_user: bool = False


class RunSummary(Frozen):
    """The result of `OuterLoop`."""

    name: str
    steps_done: int
    adapter: str | None
    state: RunState = "finished"


class StepRef(Frozen):
    """Names a step."""

    run: str
    step: int


class StepInput(Frozen):
    """The input of `OuterStep`.

    A step that overlaps the one before is `behind` until that one has closed. Without `boot_ahead`,
    which is off when money is short, a pod boots only for a job that waits.
    """

    plan: RunPlan
    step: int
    behind: bool = False
    boot_ahead: bool = True


class BaselineRef(Frozen):
    """Names an untrained model's score on one eval set."""

    run: str
    model: str
    family: str
    variant: int
    edition: int = 0


class StepWork(Frozen):
    """What a step still lacks. `size` and `held_out` count its finished episodes too.

    After a run's last step there may be one more with held-out episodes alone, and no `update`.
    An episode `needs` the baselines at those places in the list before it begins; all of them, if
    it is not named. Later it waits for those that its author is `shown`, and it is `graded` by.
    """

    baselines: list[BaselineRef]
    episodes: list[str]
    size: int
    update: bool = True
    held_out: int = 0
    families: dict[str, str] = {}
    needs: dict[str, list[int]] = {}
    shown: dict[str, list[int]] = {}
    graded: dict[str, list[int]] = {}


class BaselineWait(Frozen):
    """An episode's word to its step that it waits for baselines, to show or `to_grade`."""

    episode: str
    to_grade: bool


class StepSummary(Frozen):
    """The result of `OuterStep`."""

    episodes: int
    mean_reward: float | None
    updated: bool
    halted: bool = False


class EpisodeRef(Frozen):
    """Names an episode. A `rerun` is a workflow that was reset, or that `retry` started."""

    run: str
    episode: str
    rerun: bool = False


class EpisodeInput(Frozen):
    """The input of `Episode`. `rank` is its step's place in the pool's queue."""

    plan: RunPlan
    episode: str
    retry: bool = False
    rank: float = 0.0


class EpisodeFailure(EpisodeRef):
    """An episode whose workflow has failed, and why."""

    cause: str
    workflow_id: str


class EpisodeSummary(Frozen):
    """The result of `Episode`. `revision` is the number of a rerun, and otherwise 0."""

    outcome: Outcome
    reward: float | None
    base_model: str | None = None
    revision: int = 0


class TurnRef(EpisodeRef):
    """Names a turn of an episode."""

    turn: int


class RoundRef(EpisodeRef):
    """Names a round of an episode, counting from 0."""

    round: int = 0


# `waiting` is for a turn that an MCP client has yet to send.
NoTurn = Literal["out_of_context", "waiting"]
TurnEnd = Literal["continued", "submitted", "stopped"] | NoTurn


class TurnReport(Frozen):
    """How a turn ended.

    `calls` is one short line, with no words of the agent's but plain file names.
    """

    end: TurnEnd
    calls: str


class CheckedJob(Frozen):
    """What the probe found of a submitted job, and what the pool needs to know of it.

    A valid job needs no training if it took a duplicate's result. `size` grows with its time.
    """

    valid: bool
    needs_training: bool = False
    size: float = 0.0


class Lease(Frozen):
    """The right to use a pod.

    A runner refuses a `number` below the highest that it has seen.

    `holder` is the id of the workflow execution that it was granted to.
    """

    pod: PodName
    number: int
    holder: str = ""


class LeasedEpisode(RoundRef):
    """An episode's round and the lease that it works under."""

    lease: Lease


class LeasedRun(Frozen):
    """A lease and the run that is to pay for it."""

    run: str
    lease: Lease


class LeasedBaseline(Frozen):
    """A baseline, the lease that it is measured under, and the step that needs it."""

    baseline: BaselineRef
    lease: Lease
    step: int = 0


class LeaseRequest(Frozen):
    """A workflow's request for a pod. `ticket` names it, so asking again changes nothing.

    The lowest `rank` is served first, and within it the largest `size`. A workflow that may ask
    `again` afterwards stays among those that the pool expects.
    """

    ticket: str
    workflow_id: str
    run_id: str
    run: str = ""
    rank: float = 0.0
    size: float = 0.0
    again: bool = False


class LeaseAnswer(Frozen):
    """The pool's answer: a lease, or an error. An empty one tests that the asker is alive."""

    ticket: str
    lease: Lease | None = None
    error: str | None = None
    over_budget: bool = False
    unattended: bool = False


class LeaseReturn(Frozen):
    """Gives back a lease, or drops the request for one."""

    ticket: str
    pod_lost: bool = False


class ExpectedJobs(Frozen):
    """How many jobs the step with that workflow id may bring. With none, it takes its word back.

    Pods that boot ahead are bought for `buyer`, which has the rank of the step's jobs.
    """

    step: str
    buyer: LeaseRequest
    jobs: int = 0
    boot_ahead: bool = True


class Announcement(Frozen):
    """A step's expected jobs, with the plan from which the pool is started if need be."""

    plan: RunPlan
    expected: ExpectedJobs


class PoolCall(Frozen):
    """A request for a pod, with the plan from which the pool is started if need be."""

    plan: RunPlan
    request: LeaseRequest
    rerun: bool = False


class PodRef(Frozen):
    """Names a pod to boot or delete.

    It is bought for the workflow `user` of the run `payer`. `pool` is an id that lasts for the
    pool's life.
    """

    name: PodName
    compute: ComputeConfig
    payer: str = ""
    pool: str = ""
    user: str = ""


class PoolPods(Frozen):
    """The rented pods that a pool believes it has."""

    pool: str
    runpod: RunpodConfig
    pods: list[str]


class Reconciliation(Frozen):
    """Which of a pool's pods are `gone`, and all that the ledger has `recorded` for it."""

    gone: list[str]
    recorded: list[str]


class BootFailures(Frozen):
    """What has gone wrong with boots since the last pod that started, and what follows from it."""

    not_before: float = 0.0
    one_at_a_time: bool = False
    failed_boots: int = 0
    no_stock_since: float | None = None
    stopped_by: str | None = None


class PooledPod(Frozen):
    """A pod that is ready.

    `due` is when a lease runs out or, with no holder, when the idle pod is deleted.
    """

    name: str
    due: float
    holder: LeaseRequest | None = None
    lease_number: int = 0
    overdue: bool = False


class OpenStep(Frozen):
    """An announced step, the episodes that the pool has heard from, and its boots still allowed."""

    expected: ExpectedJobs
    boots_left: int
    heard_from: list[str] = []

    @property
    def jobs_to_come(self) -> int:
        """How many of its episodes may still ask for a pod."""
        return max(0, self.expected.jobs - len(self.heard_from))


class PoolState(Frozen):
    """The pool's input, and all that it carries through continue-as-new."""

    compute: ComputeConfig
    retry: RetryConfig
    pods: list[PooledPod] = []
    waiting: list[LeaseRequest] = []
    runpod: RunpodConfig | None = None
    boot_failures: BootFailures = BootFailures()
    open_steps: list[OpenStep] = []
