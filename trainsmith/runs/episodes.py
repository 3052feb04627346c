"""One episode's records in the store, and what can be read from them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from trainsmith.config import RunConfig
from trainsmith.errors import StoreError
from trainsmith.models.sequences import Trajectory
from trainsmith.runs.planning import Assignment
from trainsmith.runs.records import (
    AppliedTurn,
    EpisodeResult,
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
    """Where one turn is stored: what was sampled, what its calls did, and the probe's verdict."""

    sampled: Slot[SampledTurn]
    applied: Slot[AppliedTurn]
    verdict: Slot[Verdict]


@dataclass(frozen=True)
class Turn:
    """A finished turn. `verdict` is there once a submission has been checked."""

    applied: AppliedTurn
    verdict: Verdict | None


@dataclass(frozen=True)
class Usage:
    """An episode's tokens.

    `length` is that of the whole sequence, and `logprob` the sum over its sampled tokens.
    """

    tokens: Tokens
    length: int
    logprob: float


class StoredEpisode:
    """The records of one episode, or of one of its reruns.

    Every key follows from the episode's id, so a retry finds what an earlier try stored.
    """

    def __init__(self, store: Store, folder: str, assignment: Assignment, rerun: int = 0) -> None:
        self.assignment, self.folder, self.rerun = assignment, folder, rerun
        self._store = store
        self.prompt = Slot(store, f"{folder}/briefing.json", OpeningPrompt)
        self.training_began = Slot(store, f"{folder}/training-began.json", Marker)
        self.training = Slot(store, f"{folder}/training.json", Training)
        self.progress = Slot(store, f"{folder}/progress.json", JobProgress)
        self.score = Slot(store, f"{folder}/score.json", Score)
        self.trained_model = Slot(store, f"{folder}/pupil.json", TrainedModel)
        self.result = Slot(store, f"{folder}/result.json", EpisodeResult)
        self.history_key = f"{folder}/history.json"

    def under(self, config: RunConfig) -> "StoredEpisode":
        """Return the same episode as seen under another config."""
        assignment = replace(self.assignment, config=config)
        return StoredEpisode(self._store, self.folder, assignment, self.rerun)

    def turn(self, number: int) -> TurnSlots:
        """Return where a turn is stored, counting from 0."""
        stem = f"{self.folder}/turn-{number:03}"
        return TurnSlots(
            Slot(self._store, f"{stem}-sampled.json", SampledTurn),
            Slot(self._store, f"{stem}-applied.json", AppliedTurn),
            Slot(self._store, f"{stem}-verdict.json", Verdict),
        )

    def turns(self) -> list[Turn]:
        """Read the turns that are finished."""
        turns: list[Turn] = []
        while applied := (slots := self.turn(len(turns))).applied.find():
            turns.append(Turn(applied, slots.verdict.find() if applied.submitted else None))
        return turns

    def accepted_job(self) -> tuple[JobFiles, str]:
        """Return the files that passed the probe, and their base model."""
        for turn in self.turns()[-1:]:
            if turn.verdict and turn.verdict.valid and turn.verdict.base_model:
                return turn.applied.files, turn.verdict.base_model
        raise StoreError(f"{self._store.url(self.folder)} has no job that passed the probe")

    def job_is_finished(self) -> bool:
        """Return whether its job has a score, or a fault that leaves nothing to score."""
        training = self.training.find()
        return bool(training and (training.fault or self.score.find()))

    def job_id(self, run_uid: str) -> str:
        """Return the id by which a pod knows its job. A job that has begun keeps the stored one."""
        began = self.training_began.find()
        return (began and began.job) or digest(run_uid, self.assignment.id, self.accepted_job()[0])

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
        keys = self._store.keys(self.folder) if keys is None else keys
        if self.result.key in keys:
            return "done"
        if self.training.key in keys:
            return "scoring"
        if self.training_began.key in keys:
            return "training"
        if not keys:
            return "waiting"
        taken = sum(key.endswith("-applied.json") for key in keys)
        if not taken or not (last := self.turn(taken - 1)).applied.read().submitted:
            return "writing"
        if (verdict := last.verdict.find()) is None:
            return "checking"
        return "queued" if verdict.valid else "writing"
