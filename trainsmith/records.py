"""What is stored. Each `Record` is one JSON document that carries its format version."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from trainsmith.config import RunConfig
from trainsmith.errors import JobFault

FORMAT_VERSION = 1

Outcome = Literal["trained", "job_failed", "invalid", "no_submission", "infra_failed"]
RunState = Literal["running", "finished", "failed", "cancelled"]
JobFiles = dict[str, str]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Record(Frozen):
    format_version: int = FORMAT_VERSION


class Problem(Frozen):
    """Something wrong with a job, and where."""

    cause: str
    message: str
    file: str | None = None
    line: int | None = None

    @classmethod
    def of(cls, fault: JobFault) -> "Problem":
        return cls(cause=fault.cause, message=fault.message, file=fault.file, line=fault.line)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}{': ' if place else ''}{self.cause}: {self.message}"


class Verdict(Record):
    """The probe's answer. Notes do not make a job invalid."""

    problems: list[Problem] = []
    notes: list[Problem] = []
    base_model: str | None = None

    @property
    def valid(self) -> bool:
        return not self.problems

    def lines(self) -> list[str]:
        return [*map(str, self.problems), *(f"Note: {note}" for note in self.notes)]


class RunRecord(Record):
    """`config` has its name and seed filled in. `uid` tells apart runs that reuse a name."""

    config: RunConfig
    uid: str


class RunStatus(Record):
    state: RunState
    error: str | None = None


class Checkpoint(Record):
    """Opaque to all but the policy that made it."""

    state: str
    sampler: str


class SampledTurn(Record):
    """`prompt` is only what was appended to the sequence since the turn before."""

    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]
    cut_off: bool


class AppliedTurn(Record):
    """A turn's text and effects. After a submission, the verdict is the last reply."""

    text: str
    replies: list[dict[str, str]]
    files: JobFiles
    submitted: bool


class Briefing(Record):
    """The messages that opened an episode, and each base model's untrained score."""

    messages: list[dict[str, str]]
    baselines: dict[str, float]


class Marker(Record):
    """Says only that something began."""


class Training(Record):
    """`curve` is the job's own mean reward at each step."""

    fault: Problem | None = None
    curve: list[float | None] = []
    updates: int = 0
    sampled_tokens: int = 0
    reward_errors: int = 0
    first_reward_error: Problem | None = None

    @property
    def outcome(self) -> Literal["trained", "job_failed"]:
        return "job_failed" if self.fault else "trained"

    @property
    def cause(self) -> str | None:
        return str(self.fault) if self.fault else None


class Score(Record):
    score: float
    items: int


class Pod(Record):
    """How to reach a runner. It stays in the store, so that the token enters no history."""

    name: str
    url: str
    token: str


class EpisodeResult(Record):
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


class UpdateRecord(Record):
    """The commit of a step. Where no rewards differed, `checkpoint` is the parent."""

    parent: Checkpoint
    checkpoint: Checkpoint
    episodes: int
    trained_tokens: int
    max_logprob_gap: float | None
