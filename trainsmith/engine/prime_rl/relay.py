"""The runner's end of the shim: it passes messages through the sandbox, and keeps the limits."""

import json
import select
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trainsmith.engine.usage import JobUsage
from trainsmith.errors import JobFault
from trainsmith.jobs.environment import (
    Group,
    JobEnvironment,
    ModelReply,
    ModelRequest,
    RolloutResult,
)
from trainsmith.jobs.stages import RlConfig
from trainsmith.models.loading import load_chat
from trainsmith.sandbox.folders import ENVIRONMENT

Blame = Literal["job", "host", "nobody"]
Json = dict[str, Any]

_SEND_SECONDS = 60


@dataclass
class _Rollout:
    turns: int = 0
    tokens: int = 0
    blame: Blame = "job"


@dataclass
class Health:
    """How sampling has gone since the last rollout that could be trained on.

    `wasted` counts the rollouts since then, by whose fault they were.
    """

    wasted: Counter[Blame] = field(default_factory=Counter)
    host_error: str | None = None


class Relay:
    """Passes messages between the shim, on a Unix socket, and the job's environment."""

    def __init__(
        self, path: Path, environment: JobEnvironment, job: RlConfig, usage: JobUsage
    ) -> None:
        self.health = Health()
        # The second counts from the first: the time that the job's own code has taken.
        self.last_sampled = self.job_seconds = 0.0
        self._environment, self._job, self._usage = environment, job, usage
        self._path, self._chat = path, load_chat(job.base_model)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(1)
        self._shim: socket.socket | None = None
        self._unread = b""
        self._rollouts: dict[int, _Rollout] = {}
        self._ended_tokens: list[int] = []

    @property
    def settings(self) -> str:
        """The arguments of the shim."""
        outline = self._environment.outline
        return json.dumps(
            {"socket": str(self._path), "rows": outline.rows, "grouped": outline.grouped}
        )

    @property
    def prompts(self) -> list[str]:
        """What the environment has put to the model."""
        return list(self._environment.prompts)

    def tokens_after(self, rollouts: int) -> int:
        """The sampled tokens of all but the first `rollouts` that ended."""
        running = sum(rollout.tokens for rollout in self._rollouts.values())
        return running + sum(self._ended_tokens[rollouts:])

    def is_called(self) -> bool:
        """Whether the shim has connected, which it does with its first rollout."""
        return bool(self._shim or select.select([self._listener], [], [], 0)[0])

    def close(self) -> None:
        """Close the sockets."""
        self._listener.close()
        if self._shim:
            self._shim.close()

    def pump(self, seconds: float) -> None:
        """Deal with whatever the shim has sent, waiting that long for it. Raises JobFault."""
        groups: list[Group] = []
        replies: list[ModelReply] = []
        for message in self._receive(seconds):
            if "group" in message:
                groups.append(group := Group(**message["group"]))
                self._rollouts |= {number: _Rollout() for number in group.numbers}
            else:
                replies.append(self._counted(message["reply"]))
        while groups or replies:
            began = time.monotonic()
            requests, finished = self._environment.exchange(groups, replies)
            self.job_seconds += time.monotonic() - began
            self._usage.take(self._environment.findings)
            groups, replies = [], [reply for r in requests if (reply := self._pass_on(r))]
            for first, results in finished.items():
                self._finish(first, results)

    def _counted(self, reply: Json) -> ModelReply:
        tokens, blame = reply.pop("tokens", []), reply.pop("blame", "job")
        self.health.host_error = reply.pop("why", self.health.host_error)
        # The environment's own timeout may have ended the rollout.
        if rollout := self._rollouts.get(reply["rollout"]):
            rollout.tokens, rollout.blame = rollout.tokens + len(tokens), blame
        self._usage.overlong_prompts += reply.get("overlong", False)
        if not tokens:
            return ModelReply(**reply)
        self.last_sampled, self.job_seconds = time.monotonic(), 0.0
        self._usage.add_tokens(len(tokens))
        return ModelReply.of(reply["rollout"], self._chat.parse(tokens), reply["cut_off"])

    def _pass_on(self, request: ModelRequest) -> ModelReply | None:
        """Returns a reply only if it is not worth asking the model."""
        rollout = self._rollouts[request.rollout]
        rollout.turns += 1
        self._usage.check_turn(rollout.turns)
        if request.cannot_fit(self._job.seq_len):
            self._usage.overlong_prompts += 1
            return ModelReply(request.rollout, overlong=True)
        try:
            messages = [self._chat.restated(each.model_dump()) for each in request.messages]
        except ValueError as error:
            raise JobFault("bad_messages", str(error)[:400], ENVIRONMENT) from None
        self._send({"request": request.model_dump() | {"messages": messages}})
        return None

    def _finish(self, first: int, results: list[RolloutResult]) -> None:
        self._usage.check_rewards(results)
        for number, result in enumerate(results, first):
            rollout = self._rollouts.pop(number)
            self._ended_tokens.append(rollout.tokens)
            if rollout.tokens and not result.error:
                self.health = Health()
            else:
                self.health.wasted[rollout.blame] += 1
        told = [{"reward": result.reward, "failed": bool(result.error)} for result in results]
        self._send({"first": first, "results": told})

    def _receive(self, seconds: float) -> list[Json]:
        if not select.select([self._shim or self._listener], [], [], seconds)[0]:
            return []
        if self._shim is None:
            self._shim = self._listener.accept()[0]
            self._shim.settimeout(_SEND_SECONDS)
            return []
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._shim.recv(1 << 22)
        if not chunk:
            # prime-rl is ending, and its exit will say why.
            time.sleep(seconds)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        return [json.loads(line) for line in lines]

    def _send(self, message: Json) -> None:
        with suppress(ConnectionError):
            if self._shim:
                self._shim.sendall(json.dumps(message).encode() + b"\n")
