"""The records that a run stores. Each is one JSON document that carries its format version."""

from typing import Any, Literal

from trainsmith.config import EvalConfig, RunConfig
from trainsmith.types import Frozen, JobFiles, Outcome, Problem, Record, Score, ScoredReply

RunState = Literal["running", "finished", "failed", "cancelled", "paused"]
Measure = Literal["loss", "reward"]


class Driver(Frozen):
    """The `OuterLoop` that drives a run: its namespace's id, its own, and two of its executions'.

    It keeps its `first_execution` as it continues, while its own id may later serve another run.
    """

    server: str
    workflow: str
    first_execution: str
    execution: str


class RunStatus(Record):
    """A run's state, and why it is so.

    A run that is paused neither by its `breaker` nor `by_user` has reached its cap. It has no
    `driver` if a command stopped it without its workflow's help.
    """

    state: RunState
    error: str | None = None
    breaker: bool = False
    by_user: bool = False
    driver: Driver | None = None


class BreakerTrip(Record):
    """When the breaker last paused a run. The steps before that cannot pause it again."""

    steps_done: int


class RerunOwner(Record):
    """The workflow execution that plays an episode again."""

    execution: str


class Demand(Record):
    """Until when a rerun may need a pod, whatever the state of its run."""

    until: float


class BusyTime(Record):
    """A pod's time on one piece of work, in seconds since the epoch."""

    pod: str
    began: float
    ended: float


class Reading(Record):
    """The clock, the size of the pool, and what the run had paid for pods so far."""

    time: float
    pods: int
    runpod_usd: float


class Lora(Frozen):
    """The rank of an adapter on Tinker, and which layers it trains. The names are Tinker's."""

    rank: int
    train_attn: bool = True
    train_mlp: bool = True
    train_unembed: bool = True


class Checkpoint(Record):
    """Where a policy keeps its training `state` and `sampler` weights. Only it can read them.

    One on Tinker that has no `lora` has its run's rank, and trains every kind of layer.
    """

    state: str
    sampler: str
    lora: Lora | None = None


class Origin(Frozen):
    """A run that this one descends from, and its checkpoint after `steps` steps."""

    run: str
    uid: str
    steps: int
    checkpoint: Checkpoint


class RunRecord(Record):
    """What a run is: its config and where it came from.

    `config` has its name and seed filled in. `uid` tells apart runs that reuse a name.

    `lineage` goes from the first run of a chain to the one that this run started from. `account` is
    its name in the ledger, if not its `uid`. `entrants` are a study's checkpoints. `references` are
    the places in `tasks.families` of those on which the `sft` job is played.
    """

    config: RunConfig
    uid: str
    lineage: list[Origin] = []
    account: str | None = None
    entrants: dict[str, Origin] = {}
    references: list[int] = []
    created: float | None = None


class Retention(Record):
    """Whether a checkpoint was kept or discarded."""

    kept: bool


class Tokens(Frozen):
    """Token counts as a provider bills them. `prefill` is whole prompts, `cached` included."""

    prefill: int = 0
    cached: int = 0
    sampled: int = 0
    trained: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{kind: count + getattr(other, kind) for kind, count in self})


class TrainingPass(Record):
    """Tokens of a backward pass, as they were stored before the ledger had them all."""

    tokens: int


class Wait(Record):
    """A request that a provider has yet to answer. Times are seconds since the epoch."""

    provider: str
    since: float
    seen: float
    reason: str | None = None


class SampledTurn(Record):
    """What the agent sampled in one turn.

    `prompt` is only what was appended to the sequence since the turn before.

    An endpoint gives no tokens: its turn is the `message` that it returned, and its `usage`.
    """

    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]
    cut_off: bool
    cached_tokens: int = 0
    message: dict[str, Any] | None = None
    usage: Tokens | None = None


class AppliedTurn(Record):
    """A turn's text and effects. After a submission, the verdict is the last reply.

    The agent has `stopped` if it wants no further round.
    """

    text: str
    replies: list[dict[str, str]]
    files: JobFiles
    submitted: bool
    calls: str = ""
    stopped: bool = False


class Feedback(Record):
    """What the agent is told of a round, and whether that was the `last` that it may play."""

    text: str
    last: bool


class OpeningPrompt(Record):
    """The messages that opened an episode, and each base model's untrained hidden score.

    An episode of several rounds has `dev_baselines` too, and its agent is shown only those. Both
    are empty until the episode is graded.
    """

    messages: list[dict[str, str]]
    baselines: dict[str, float]
    dev_baselines: dict[str, float] = {}


class Marker(Record):
    """Says that something began. A `job` keeps its id from then on, whatever a resume changes."""

    job: str | None = None


class JobProgress(Record):
    """How far a job in training has come. `value` is its latest loss or reward."""

    measure: Measure
    step: int
    steps: int
    value: float | None
    seconds_left: float | None


class LabelScore(Frozen):
    """The score on the rows that have one label."""

    label: str
    rows: int
    score: float


class Breakdown(Frozen):
    """What lies behind a score. `constant` is that of always giving the commonest answer."""

    constant: float | None = None
    labels: list[LabelScore] = []
    wrong: list[ScoredReply] = []


class StoredWeights(Record):
    """A trained model's weights in the store: the folder of their parts, and their hash."""

    folder: str
    sha256: str


class DevResult(StoredWeights):
    """The model that a round has trained, with its score on the dev items."""

    score: Score
    breakdown: Breakdown


class TrainedModel(StoredWeights):
    """A model that `teach` has kept: its weights' place and hash, and scores on the fresh items.

    `source` says what those are, and `sampling` how it was scored if not as the run's `eval` says.
    `unread_rows` are the training rows that the limits kept the `sft` job from reaching.
    `untrained` is empty until the episode is graded.
    """

    fresh: Score
    untrained: dict[str, float]
    source: str = "fresh items"
    sampling: EvalConfig | None = None
    breakdown: Breakdown = Breakdown()
    unread_rows: int = 0


class Delivery(Record):
    """The folders that were given the model of a `teach`, the latest first, and its file's hash."""

    folders: list[str]
    sha256: str


class GreedyReplies(Record):
    """An untrained model's replies, by their prompts' hashes: the tokens, and if it was cut off."""

    replies: dict[str, tuple[list[int], bool]]


class SpareSeed(Record):
    """The seed that the last `baseline` drew, and the families that it measured with it."""

    seed: int
    families: list[str]


class Calibration(Record):
    """What a `baseline` study found. The cached scores are lost when a model or family changes."""

    found: dict[str, Any]


class BootFailure(Record):
    """The latest pod that did not start for a run, with its log."""

    cause: str
    time: float


class EpisodeResult(Record):
    """An episode's outcome and reward.

    `pre` is the untrained score of its base model, `best_pre` the best of any base model, and
    `post` the trained score. `validation`, `quality` and `speed` are the reward's terms. `revision`
    is the number of a rerun, and otherwise 0. If the episode could play several rounds, the
    `best_round` is the one that was scored, counting from 1.
    """

    id: str
    step: int
    family: str
    variant: int
    outcome: Outcome
    cause: str | None = None
    attempts: int = 0
    turns: int = 0
    base_model: str | None = None
    pre: float | None = None
    best_pre: float | None = None
    post: float | None = None
    validation: float | None = None
    quality: float | None = None
    speed: float | None = None
    reward: float | None = None
    entrant: str | None = None
    integrity: list[Problem] = []
    revision: int = 0
    policy_version: int | None = None
    best_round: int | None = None


class Diagnostics(Frozen):
    """The figures that show whether a step was healthy.

    `tied_groups` had one reward throughout, and `short_groups` too few rewarded episodes to train
    on. `kl` is the sampler's logprob less the trainer's, per token.
    """

    mean_reward: float | None
    groups: int
    tied_groups: int
    short_groups: int
    tokens: Tokens
    entropy: float | None
    kl: float | None = None
    resumed: bool = False
    over_max_kl: bool = False


class UpdateRecord(Record):
    """The commit of a step. Where no rewards differed, `checkpoint` is the parent."""

    parent: Checkpoint
    checkpoint: Checkpoint
    episodes: int
    trained_tokens: int
    max_logprob_gap: float | None
    diagnostics: Diagnostics | None = None

    @property
    def updated(self) -> bool:
        """Whether the step changed the agent."""
        return self.checkpoint != self.parent
