"""A job's environment as seen from outside the sandbox. Every reply from inside is validated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from trainsmith.config import SandboxConfig
from trainsmith.errors import Interrupt, JobFault, never_interrupt
from trainsmith.guest import causes
from trainsmith.job import ENVIRONMENT
from trainsmith.records import Frozen, JobFiles, Problem
from trainsmith.sandbox.host import Sandbox
from trainsmith.sandbox.session import Session

Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
ShortText = Annotated[Text, AfterValidator(lambda text: text[:500])]


class Finding(Frozen):
    """A fault seen inside. `rollout` is None for one at load or in scoring."""

    cause: str = Field(pattern=r"^[a-z_]{1,40}$")
    message: ShortText
    file: ShortText | None
    line: int | None = Field(ge=0, lt=2**31)
    rollout: int | None = None

    def problem(self) -> Problem:
        return Problem(cause=self.cause, message=self.message, file=self.file, line=self.line)


class ToolOutline(Frozen):
    name: ShortText
    description: Text
    parameters: dict[str, Any]


class Outline(Frozen):
    """`place` is where the environment is constructed."""

    rows: int = Field(ge=1)
    tools: list[ToolOutline] = Field(max_length=128)
    max_turns: Any
    answer_type: ShortText
    place: tuple[ShortText, int | None]
    defaulted_parameters: list[tuple[ShortText, ShortText, ShortText, int | None]]


class PlainMessage(Frozen):
    role: Literal["system", "user", "assistant", "tool"]
    content: Text


class ModelRequest(Frozen):
    """If it `continues`, `messages` are only those that follow the model's last reply."""

    rollout: int
    continues: bool
    messages: list[PlainMessage] = Field(min_length=1)
    tools: list[ToolOutline] = []


class RolloutResult(Frozen):
    reward: float
    error: ShortText | None


@dataclass(frozen=True)
class ModelReply:
    """`calls` pairs each tool's name with its arguments as JSON text."""

    rollout: int
    content: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    cut_off: bool = False
    overlong: bool = False


class _GuestReply(Frozen):
    fault: Finding | None = None
    outline: Outline | None = None
    answers: list[Text] = []
    requests: list[ModelRequest] = []
    results: list[RolloutResult] = []
    findings: list[Finding] = []


class JobEnvironment:
    """`start` a batch, then `answer` until no request is left; `results` then has the rewards."""

    def __init__(self, session: Session, seed: int, max_rows: int, probing: bool) -> None:
        self._session = session
        self._size = 0
        self.findings: list[Finding] = []
        self.results: list[RolloutResult] = []
        outline = self._ask(op="load", seed=seed, max_rows=max_rows, probing=probing).outline
        if outline is None or outline.rows > max_rows:
            raise _protocol_fault()
        self.outline = outline

    def answers(self, rows: Sequence[int]) -> list[str]:
        answers = self._ask(op="answers", rows=list(rows)).answers
        if len(answers) != len(rows):
            raise _protocol_fault()
        return answers

    def start(self, rows: Sequence[int], group_size: int) -> list[ModelRequest]:
        """Rollouts are numbered in order, `group_size` of them for each row."""
        self._size = len(rows) * group_size
        return self._advance(op="start", rows=list(rows), group_size=group_size)

    def answer(self, replies: Sequence[ModelReply]) -> list[ModelRequest]:
        return self._advance(op="answer", replies=[asdict(reply) for reply in replies])

    def _advance(self, **request: Any) -> list[ModelRequest]:
        reply = self._ask(**request)
        numbers = {request.rollout for request in reply.requests}
        if len(numbers) != len(reply.requests) or not numbers <= set(range(self._size)):
            raise _protocol_fault()
        if not reply.requests and len(reply.results) != self._size:
            raise _protocol_fault()
        self.results = reply.results
        return reply.requests

    def _ask(self, **request: Any) -> _GuestReply:
        try:
            reply = _GuestReply.model_validate(self._session.ask(request))
        except ValidationError:
            raise _protocol_fault() from None
        if fault := reply.fault:
            raise JobFault(fault.cause, fault.message, fault.file, fault.line)
        self.findings += reply.findings
        return reply


@contextmanager
def open_environment(
    sandbox: Sandbox,
    files: JobFiles,
    config: SandboxConfig,
    *,
    seed: int,
    max_rows: int,
    probing: bool = False,
    interrupt: Interrupt = never_interrupt,
) -> Iterator[JobEnvironment]:
    cpu_seconds = config.probe_cpu_seconds if probing else config.train_cpu_seconds
    with sandbox.open(files, config, cpu_seconds, interrupt) as session:
        yield JobEnvironment(session, seed, max_rows, probing)


def _protocol_fault() -> JobFault:
    return JobFault(*causes.PROTOCOL, ENVIRONMENT)
