"""A job's environment as seen from outside the sandbox. Every reply from inside is validated."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from trainsmith.config import SandboxConfig
from trainsmith.errors import Interrupt, JobFault, never_interrupt
from trainsmith.models.tool_calls import Reply
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.sandbox.guest import causes
from trainsmith.sandbox.host import Sandbox
from trainsmith.sandbox.session import Session
from trainsmith.types import Frozen, JobFiles, Problem

_MOST_CHARACTERS_PER_TOKEN = 64
_MOST_PROMPT_CHARACTERS = 4_000_000
_DEEPEST_VALUE = 32

Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
ShortText = Annotated[Text, AfterValidator(lambda text: text[:500])]


def _shallow(value: Any, room: int = _DEEPEST_VALUE) -> Any:
    """Deeper ones would break our own JSON writers, which would pass for a fault of the host."""
    if isinstance(value, dict | list):
        if not room:
            raise ValueError("nested too deeply")
        for part in value.values() if isinstance(value, dict) else value:
            _shallow(part, room - 1)
    return value


JsonObject = Annotated[dict[str, Any], AfterValidator(_shallow)]


class Finding(Frozen):
    """A fault seen inside the sandbox. `rollout` is None for one at load or in scoring."""

    cause: str = Field(pattern=r"^[a-z_]{1,40}$")
    message: ShortText
    file: ShortText | None
    line: int | None = Field(ge=0, lt=2**31)
    rollout: int | None = None

    def problem(self) -> Problem:
        """The finding as the agent is told it."""
        return Problem(cause=self.cause, message=self.message, file=self.file, line=self.line)


class ToolOutline(Frozen):
    """A tool that the environment offers, with its parameters in JSON Schema."""

    name: ShortText
    description: Text
    parameters: JsonObject


class Outline(Frozen):
    """What an environment says of itself once it has loaded.

    `place` is the line that constructs it. If it is `grouped`, rewards need a whole group.
    `outdated` are its methods that look written for an older verifiers.
    """

    rows: int = Field(ge=1)
    tools: list[ToolOutline] = Field(max_length=128)
    max_turns: Annotated[Any, AfterValidator(_shallow)]
    answer_type: ShortText
    grouped: bool
    place: tuple[ShortText, int | None]
    outdated: list[Finding] = Field([], max_length=16)

    def problem(self, cause: str, message: str) -> Problem:
        """A problem or note at the line that constructs the environment."""
        file, line = self.place
        return Problem(cause=cause, message=message, file=file, line=line)


class PlainMessage(Frozen):
    """A chat message, with any tool calls written into its text."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Text


class ModelRequest(Frozen):
    """A rollout's request for the model's next reply.

    If it `continues`, `messages` are only those that follow the model's last reply.
    """

    rollout: int
    continues: bool
    messages: list[PlainMessage] = Field(min_length=1)
    tools: list[ToolOutline] = []

    def cannot_fit(self, seq_len: int) -> bool:
        """Whether it is far too long for `seq_len`, and so not worth tokenizing."""
        return len(str(self.model_dump())) > _MOST_CHARACTERS_PER_TOKEN * seq_len


class RolloutResult(Frozen):
    """How a rollout ended."""

    reward: float
    error: ShortText | None


@dataclass(frozen=True)
class ModelReply:
    """The answer to a `ModelRequest`. `calls` pairs each tool's name with JSON arguments."""

    rollout: int
    content: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    cut_off: bool = False
    overlong: bool = False
    failed: bool = False

    @classmethod
    def of(cls, rollout: int, reply: Reply, cut_off: bool) -> "ModelReply":
        """Convert a parsed reply. As in the eval, a malformed call counts as no call."""
        calls = [(call.name, json.dumps(call.arguments)) for call in reply.calls]
        return cls(rollout, reply.content, calls, cut_off)


@dataclass(frozen=True)
class Group:
    """Rollouts of one row, which are scored together."""

    first: int
    size: int
    row: int

    @property
    def numbers(self) -> range:
        """The numbers of its rollouts."""
        return range(self.first, self.first + self.size)


class _GuestReply(Frozen):
    fault: Finding | None = None
    outline: Outline | None = None
    answers: list[Text] = []
    requests: list[ModelRequest] = []
    finished: dict[int, list[RolloutResult]] = {}
    findings: list[Finding] = []


class JobEnvironment:
    """A job's environment, loaded in the sandbox.

    `start` a batch, then `answer` until no request is left; `results` then has the rewards.

    Or, where rollouts begin and end at any time, call `exchange` alone. `prompts` are the distinct
    messages that it has put to the model, since what it says of its own rows cannot be trusted.
    """

    def __init__(self, session: Session, seed: int, max_rows: int, probing: bool) -> None:
        self._session = session
        self._running: dict[int, Group] = {}
        self._asking: set[int] = set()
        self._scored: dict[int, list[RolloutResult]] = {}
        self.findings: list[Finding] = []
        self.prompts: dict[str, None] = {}
        self._room_for_prompts, began = _MOST_PROMPT_CHARACTERS, time.monotonic()
        outline = self._ask(op="load", seed=seed, max_rows=max_rows, probing=probing).outline
        self.load_seconds = time.monotonic() - began
        if outline is None or outline.rows > max_rows:
            raise _protocol_fault()
        self.outline = outline

    def answers(self, rows: Sequence[int]) -> list[str]:
        """The answer column of these rows."""
        answers = self._ask(op="answers", rows=list(rows)).answers
        if len(answers) != len(rows):
            raise _protocol_fault()
        return answers

    def start(self, rows: Sequence[int], group_size: int) -> list[ModelRequest]:
        """Begin `group_size` rollouts for each row, numbered in order. Returns their requests."""
        self._scored = {}
        groups = [Group(at * group_size, group_size, row) for at, row in enumerate(rows)]
        return self._advance(groups, [])

    def answer(self, replies: Sequence[ModelReply]) -> list[ModelRequest]:
        """Hand over the model's replies. Returns the next requests."""
        return self._advance([], replies)

    @property
    def results(self) -> list[RolloutResult]:
        """The results of the batch's finished rollouts, in order."""
        return [result for first in sorted(self._scored) for result in self._scored[first]]

    def exchange(
        self, groups: Sequence[Group], replies: Sequence[ModelReply]
    ) -> tuple[list[ModelRequest], dict[int, list[RolloutResult]]]:
        """Begin `groups` and hand over `replies`.

        Returns the new requests, and the results of the groups that ended, by their first rollout.
        """
        self._running |= {group.first: group for group in groups}
        self._asking -= {reply.rollout for reply in replies}
        told = {"groups": list(map(vars, groups)), "replies": list(map(vars, replies))}
        reply = self._ask(op="run", **told)
        for first, results in reply.finished.items():
            group = self._running.pop(first, None)
            if group is None or len(results) != group.size:
                raise _protocol_fault()
            self._asking -= set(group.numbers)
        free = {number for group in self._running.values() for number in group.numbers}
        numbers = {request.rollout for request in reply.requests}
        if len(numbers) != len(reply.requests) or not numbers <= free - self._asking:
            raise _protocol_fault()
        self._asking |= numbers
        # A group that neither ends nor asks would pass for a hang of the host.
        if any(self._asking.isdisjoint(group.numbers) for group in self._running.values()):
            raise _protocol_fault()
        said = (m for request in reply.requests for m in request.messages)
        self.keep_prompts(message.content for message in said if message.role != "tool")
        return reply.requests, reply.finished

    def keep_prompts(self, said: Iterable[str]) -> None:
        """Add to `prompts`, while there is room."""
        for text in said:
            if text not in self.prompts and len(text) <= self._room_for_prompts:
                self.prompts[text] = None
                self._room_for_prompts -= len(text)

    def _advance(
        self, groups: Sequence[Group], replies: Sequence[ModelReply]
    ) -> list[ModelRequest]:
        requests, finished = self.exchange(groups, replies)
        self._scored |= finished
        return requests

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
    """Load a job's `environment.py` in a new sandbox, which ends with the block."""
    cpu_seconds = config.probe_cpu_seconds if probing else config.train_cpu_seconds
    with sandbox.open(files, config, cpu_seconds, interrupt) as session:
        yield JobEnvironment(session, seed, max_rows, probing)


def _protocol_fault() -> JobFault:
    return JobFault(*causes.PROTOCOL, ENVIRONMENT)
