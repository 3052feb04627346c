"""Records that several packages share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from trainsmith.errors import JobFault

FORMAT_VERSION = 2

Outcome = Literal["trained", "job_failed", "invalid", "no_submission", "infra_failed"]
JobFiles = dict[str, str]


class Frozen(BaseModel):
    """A validated value that cannot be changed."""

    model_config = ConfigDict(frozen=True)


class Record(Frozen):
    """One stored JSON document, which carries its format version."""

    format_version: int = FORMAT_VERSION


class Problem(Frozen):
    """Something wrong with a job, and where."""

    cause: str
    message: str
    file: str | None = None
    line: int | None = None

    @classmethod
    def of(cls, fault: JobFault) -> "Problem":
        """The problem that a raised fault stands for."""
        return cls(cause=fault.cause, message=fault.message, file=fault.file, line=fault.line)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}{': ' if place else ''}{self.cause}: {self.message}"


class Verdict(Record):
    """The probe's answer. Notes do not make a job invalid.

    `start` is the earlier round whose model the job goes on from, counting from 0.
    """

    problems: list[Problem] = []
    notes: list[Problem] = []
    base_model: str | None = None
    start: int | None = None

    @property
    def valid(self) -> bool:
        """Whether the job may be trained."""
        return not self.problems

    def lines(self) -> list[str]:
        """The problems and then the notes, one line each."""
        return [*map(str, self.problems), *(f"Note: {note}" for note in self.notes)]


class Training(Record):
    """How a job's training went.

    `curve` is the job's own mean reward at each step. `seconds` leave out the engine's start. A pod
    reports the `prompts` that it trained on. Only their `overlap` with the hidden items is stored,
    and that with the dev items. Supervised training gives `losses` by step, `trained_tokens` and
    `rows_used`, and leaves out `long_rows`.
    """

    fault: Problem | None = None
    losses: list[float] = []
    trained_tokens: int = 0
    rows_used: int = 0
    long_rows: int = 0
    curve: list[float | None] = []
    updates: int = 0
    sampled_tokens: int = 0
    seconds: float = 0.0
    gpu: str | None = None
    reward_errors: int = 0
    first_reward_error: Problem | None = None
    weights_changed: bool | None = None
    prompts: list[str] = []
    overlap: int | None = None
    dev_overlap: int = 0

    @property
    def outcome(self) -> Literal["trained", "job_failed"]:
        """The episode's outcome, given this training."""
        return "job_failed" if self.fault else "trained"

    @property
    def cause(self) -> str | None:
        """Why the job failed, if it did."""
        return str(self.fault) if self.fault else None


class ScoredReply(Frozen):
    """A model's last reply to one item, and the `calls` before it, each with its result."""

    question: str
    answer: str
    reply: str
    score: float
    calls: list[str] = []
    cut_off: bool = False


class Score(Record):
    """A model's mean score over `items`. Its `replies` are never stored with it."""

    score: float
    items: int
    replies: list[ScoredReply] = []

    def without_replies(self) -> "Score":
        """The score as it is stored."""
        return self.model_copy(update={"replies": []})


class Pod(Record):
    """How to reach a runner. It stays in the store, so that the token enters no history.

    `rented_for` is how long a rented pod goes on without word from us. A `remote` one is a runner
    of the user's own.
    """

    name: str
    url: str
    token: str
    rented_for: float | None = None
    remote: bool = False
