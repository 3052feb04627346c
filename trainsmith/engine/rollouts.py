"""Collects one batch of rollouts between a model and a job's environment.

Tokens and logprobs stay on this side of the sandbox, where the job's code cannot alter them.

An environment may have state of its own, which no checkpoint can hold. So the model's replies are
kept, and a job that goes on from a checkpoint first plays them to its new environment.
"""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainsmith.engine.usage import JobUsage
from trainsmith.errors import JobFault
from trainsmith.jobs.environment import JobEnvironment, ModelReply, ModelRequest
from trainsmith.jobs.stages import RlConfig
from trainsmith.models.chat import ChatFormat
from trainsmith.models.sequences import Generate, Prompt, Trajectory
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.types import Frozen


@dataclass
class Rollout:
    """One attempt of the model at a row. Its `reward` is None if it ended in an error.

    It has more than one trajectory only if the environment rewrote its history.
    """

    trajectories: list[Trajectory] = field(default_factory=list)
    turns: int = 0
    reward: float | None = None


class Played(Frozen):
    """All that an environment was told in one batch: its rows, and each turn's replies."""

    rows: list[int]
    turns: list[list[ModelReply]]


class Place(Frozen):
    """How far RL has come. `rows` are those left of this pass over the data."""

    curve: list[float | None]
    updates: int
    empty_batches: int
    rows: list[int]
    random_state: tuple[int, tuple[int, ...], float | None]
    played: list[Played]
    prompts: list[str]


@dataclass
class Collector:
    """Passes turns between a model and a job's environment, and records their tokens."""

    environment: JobEnvironment
    chat: ChatFormat
    job: RlConfig
    usage: JobUsage
    rng: random.Random
    played: list[Played] = field(default_factory=list)

    def collect(self, rows: Sequence[int], generate: Generate) -> list[list[Rollout]]:
        """Run one group of rollouts for each row, to their end."""
        size = self.job.group_size
        rollouts = [Rollout() for _ in range(len(rows) * size)]
        self.usage.begin()
        requests, turns = self.environment.start(rows, size), []
        while requests:
            turns.append(self._take_turn(rollouts, requests, generate))
            requests = self.environment.answer(turns[-1])
        self.played.append(Played(rows=list(rows), turns=turns))
        self.usage.check_rewards(results := self.environment.results)
        self.usage.take(self.environment.findings)
        for rollout, result in zip(rollouts, results, strict=True):
            rollout.reward = None if result.error else result.reward
        return [rollouts[start : start + size] for start in range(0, len(rollouts), size)]

    def restore(self, place: Place) -> None:
        """Bring a new environment, and the random draws, to where they were at `place`."""
        began = time.monotonic()
        self.environment.keep_prompts(place.prompts)
        for played in place.played:
            self._replay(played)
        self.played = list(place.played)
        self.rng.setstate(place.random_state)
        # It has been counted once, and takes longer only if the job does new work meanwhile.
        self.usage.add_seconds(max(0, time.monotonic() - began - self.usage.seconds))

    def _replay(self, played: Played) -> None:
        """One that reads the clock may ask otherwise. A rollout with no reply left is ended."""
        rows = [row % self.environment.outline.rows for row in played.rows]
        requests, turn = self.environment.start(rows, self.job.group_size), 0
        while requests:
            asking = {request.rollout for request in requests}
            recorded = played.turns[turn] if turn < len(played.turns) else []
            replies = [reply for reply in recorded if reply.rollout in asking]
            asking -= {reply.rollout for reply in replies}
            replies += [ModelReply(rollout, overlong=True) for rollout in sorted(asking)]
            requests = self.environment.answer(replies)
            self.usage.check_turn((turn := turn + 1) - len(played.turns))
        self.environment.findings.clear()

    def _take_turn(
        self, rollouts: list[Rollout], requests: list[ModelRequest], generate: Generate
    ) -> list[ModelReply]:
        replies, prompts = [], []
        for request in requests:
            if prompt := self._extend(rollouts[request.rollout], request):
                prompts.append(prompt)
            else:
                self.usage.overlong_prompts += 1
                replies.append(ModelReply(request.rollout, overlong=True))
        for prompt, completion in zip(prompts, generate(prompts), strict=True):
            rollouts[prompt.key].trajectories[-1].add_sampled(
                completion.tokens, completion.logprobs
            )
            self.usage.add_tokens(len(completion.tokens))
            self.usage.check_time()
            said = self.chat.parse(completion.tokens)
            replies.append(ModelReply.of(prompt.key, said, completion.cut_off))
        return replies

    def _extend(self, rollout: Rollout, request: ModelRequest) -> Prompt | None:
        """Add the environment's messages, unless they would leave no room for a reply."""
        rollout.turns += 1
        self.usage.check_turn(rollout.turns)
        if request.cannot_fit(self.job.seq_len):
            return None
        messages = [message.model_dump() for message in request.messages]
        tools = [tool.model_dump() for tool in request.tools]
        continues = request.continues and bool(rollout.trajectories)
        trajectory = rollout.trajectories[-1] if continues else Trajectory()
        try:
            told = (
                self.chat.continuation(trajectory.tokens, messages)
                if continues
                else self.chat.prompt(messages, tools)
            )
        except ValueError as error:
            raise JobFault("bad_messages", str(error)[:400], ENVIRONMENT) from None
        room = self.job.seq_len - len(trajectory.tokens) - len(told)
        if room < 1:
            return None
        if not continues:
            rollout.trajectories.append(trajectory)
        trajectory.tokens += told
        max_tokens = min(room, self.job.max_completion_tokens or room)
        return Prompt(
            request.rollout, list(trajectory.tokens), max_tokens, self.rng.getrandbits(53)
        )
