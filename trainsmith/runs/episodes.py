"""One episode's records in the store, and what can be read from them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from trainsmith.config import RunConfig
from trainsmith.errors import StoreError
from trainsmith.models.sequences import Trajectory
from trainsmith.runs.planning import Assignment
from trainsmith.runs.records import (
    AppliedTurn,
    DevResult,
    EpisodeResult,
    Feedback,
    JobProgress,
    Marker,
    OpeningPrompt,
    SampledTurn,
    Tokens,
    TrainedModel,
)
from trainsmith.store import Slot, Store
from trainsmith.types import JobFiles, Score, Training, Verdict
from trainsmith.utils.seeds import digest

Phase = Literal["waiting", "writing", "checking", "queued", "training", "scoring", "done"]


@dataclass(frozen=True)
class TurnSlots:
    """Where one turn is stored: what was sampled, what its calls did, and what came of its job.

    A turn is `asked` for when the episode waits for an MCP client to send it.
    """

    asked: Slot[Marker]
    sampled: Slot[SampledTurn]
    applied: Slot[AppliedTurn]
    verdict: Slot[Verdict]
    feedback: Slot[Feedback]

    def find(self) -> "Turn | None":
        """Read the turn, if it is finished."""
        if (applied := self.applied.find()) is None:
            return None
        verdict = self.verdict.find() if applied.submitted else None
        return Turn(applied, verdict, self.feedback.find() if verdict and verdict.valid else None)

    def read(self) -> "Turn":
        """Read the turn, which must be finished."""
        return self.find() or Turn(self.applied.read(), None)


@dataclass(frozen=True)
class Turn:
    """A finished turn. A submission has a `verdict` once checked, and `feedback` once trained."""

    applied: AppliedTurn
    verdict: Verdict | None
    feedback: Feedback | None = None


@dataclass(frozen=True)
class AcceptedJob:
    """A valid job, the `turn` that submitted it, and any round that is its `start`."""

    turn: int
    files: JobFiles
    base_model: str
    start: int | None


@dataclass(frozen=True)
class Usage:
    """An episode's tokens.

    `length` is that of the whole sequence, and `logprob` the sum over its sampled tokens.
    """

    tokens: Tokens
    length: int
    logprob: float


def upload_id(job: str) -> str:
    """Return the id under which a pod keeps the stored weights that it is sent for a job."""
    return digest(job, "upload")


class StoredRound:
    """The records of one round, which is one job and its training. `number` counts from 0."""

    def __init__(self, store: Store, episode: "StoredEpisode", number: int) -> None:
        self.episode, self.number, self.name = episode, number, f"round-{number + 1}"
        own = f"{episode.folder}/round-{number:03}-"
        # Most episodes have one round, and so the first one's records go by the plain names.
        stem = own if number else f"{episode.folder}/"
        self.training_began = Slot(store, f"{stem}training-began.json", Marker)
        self.training = Slot(store, f"{stem}training.json", Training)
        self.dev = Slot(store, f"{own}dev.json", DevResult)

    @cached_property
    def job(self) -> AcceptedJob:
        """Its job, which must have passed the probe by now."""
        for played in self.episode.rounds()[self.number :]:
            return played.job
        raise StoreError(f"{self.episode.folder} has no job that passed the probe in {self.name}")

    def is_finished(self) -> bool:
        """Return whether its job has a score, or a fault that leaves nothing to score."""
        score = self.dev if self.episode.assignment.rounds > 1 else self.episode.score
        training = self.training.find()
        return bool(training and (training.fault or score.find()))

    def job_id(self, run_uid: str) -> str:
        """Return the id by which a pod knows its job. A job that has begun keeps the stored one."""
        began = self.training_began.find()
        return (began and began.job) or digest(run_uid, self.episode.assignment.id, self.job.files)

    def lineage(self) -> list["StoredRound"]:
        """Return the rounds that trained its model, in order. It is the last of them."""
        start = self.job.start
        return [*([] if start is None else self.episode.round(start).lineage()), self]


class StoredEpisode:
    """The records of one episode, or of one of its reruns.

    Every key follows from the episode's id, so a retry finds what an earlier try stored.
    """

    def __init__(self, store: Store, folder: str, assignment: Assignment, rerun: int = 0) -> None:
        self.assignment, self.folder, self.rerun = assignment, folder, rerun
        self.store = store
        self.prompt = Slot(store, f"{folder}/briefing.json", OpeningPrompt)
        self.progress = Slot(store, f"{folder}/progress.json", JobProgress)
        self.score = Slot(store, f"{folder}/score.json", Score)
        self.trained_model = Slot(store, f"{folder}/pupil.json", TrainedModel)
        self.result = Slot(store, f"{folder}/result.json", EpisodeResult)
        self.history_key = f"{folder}/history.json"

    def under(self, config: RunConfig) -> "StoredEpisode":
        """Return the same episode as seen under another config."""
        assignment = replace(self.assignment, config=config)
        return StoredEpisode(self.store, self.folder, assignment, self.rerun)

    def turn(self, number: int) -> TurnSlots:
        """Return where a turn is stored, counting from 0."""
        stem = f"{self.folder}/turn-{number:03}"
        return TurnSlots(
            Slot(self.store, f"{stem}-asked.json", Marker),
            Slot(self.store, f"{stem}-sampled.json", SampledTurn),
            Slot(self.store, f"{stem}-applied.json", AppliedTurn),
            Slot(self.store, f"{stem}-verdict.json", Verdict),
            Slot(self.store, f"{stem}-feedback.json", Feedback),
        )

    def turns(self) -> list[Turn]:
        """Read the turns that are finished."""
        turns: list[Turn] = []
        while turn := self.turn(len(turns)).find():
            turns.append(turn)
        return turns

    def round(self, number: int) -> StoredRound:
        """Return where a round is stored, counting from 0."""
        return StoredRound(self.store, self, number)

    def rounds(self, turns: list[Turn] | None = None) -> list[StoredRound]:
        """Return the rounds that have a job. Pass the `turns` if they have been read already."""
        found: list[StoredRound] = []
        for number, turn in enumerate(self.turns() if turns is None else turns):
            if (verdict := turn.verdict) and verdict.valid and verdict.base_model:
                found.append(played := self.round(len(found)))
                files = turn.applied.files
                played.job = AcceptedJob(number, files, verdict.base_model, verdict.start)
        return found

    def best_round(self, turns: list[Turn] | None = None) -> StoredRound | None:
        """Return the round whose model is best on dev, and of equals the latest.

        Where no model has a dev score, it is the last round, if there is any.
        """

        def rank(played: StoredRound) -> tuple[float, int]:
            dev = played.dev.find() if self.assignment.rounds > 1 else None
            return dev.score.score if dev else -math.inf, played.number

        return max(self.rounds(turns), key=rank, default=None)

    def trajectory(self, turns: int) -> Trajectory:
        """Return the first `turns` turns as one sequence, exactly as the sampler saw them."""
        trajectory = Trajectory()
        for number in range(turns):
            sampled = self.turn(number).sampled.read()
            trajectory.tokens += sampled.prompt
            trajectory.add_sampled(sampled.tokens, sampled.logprobs)
        return trajectory

    def usage(self) -> Usage:
        """Count the tokens of every turn that was sampled, whatever became of it."""
        tokens, length, logprob, number = Tokens(), 0, 0.0, 0
        while turn := self.turn(number).sampled.find():
            prefill, sampled = length + len(turn.prompt), len(turn.tokens)
            tokens += turn.usage or Tokens(
                prefill=prefill, cached=turn.cached_tokens, sampled=sampled
            )
            length, logprob, number = prefill + sampled, logprob + sum(turn.logprobs), number + 1
        return Usage(tokens, length, logprob)

    def phase(self, keys: Collection[str] | None = None) -> Phase:
        """Return how far the episode has come.

        Given the `keys` in its folder, one listing can serve a whole step.
        """
        keys = self.store.keys(self.folder) if keys is None else keys
        if self.result.key in keys:
            return "done"
        if not keys:
            return "waiting"
        taken = sum(key.endswith("-applied.json") for key in keys)
        if not taken or not (last := self.turn(taken - 1)).applied.read().submitted:
            return "writing"
        if (verdict := last.verdict.find()) is None:
            return "checking"
        if not verdict.valid or last.feedback.key in keys:
            return "writing"
        current = self.round(sum(key.endswith("-feedback.json") for key in keys))
        if current.training.key in keys:
            return "scoring"
        return "training" if current.training_began.key in keys else "queued"
