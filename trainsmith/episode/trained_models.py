"""The small models that are kept, for a later round or for `teach`, and which of them is best."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator

from trainsmith.errors import Interrupt, StoreError
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import StoredWeights, TrainedModel
from trainsmith.runs.run import Run
from trainsmith.store import Store
from trainsmith.types import Score


def attempts(run: Run) -> list[StoredEpisode]:
    """Return the episodes of a `teach` run, each of which trains one model."""
    return [episode for step in range(run.config.steps) for episode in run.step(step)]


def could_win(run: Run, score: Score) -> bool:
    """Return whether no other attempt has beaten `score`. Only then are its weights fetched."""
    others = (episode.score.find() for episode in attempts(run))
    return all(other.score <= score.score for other in others if other)


def winner(run: Run) -> StoredEpisode | None:
    """Return the attempt with the best hidden score, or the first of equals.

    The score that `teach` quotes plays no part in the choice.
    """
    scored = [
        episode
        for episode in attempts(run)
        if episode.score.find() and episode.trained_model.find()
    ]
    return max(scored, key=lambda episode: episode.score.read().score, default=None)


def keep_weights(
    store: Store, episode: StoredEpisode, parts: Iterable[bytes], interrupt: Interrupt
) -> StoredWeights:
    """Copy weights to the store.

    Each try has a folder of its own, since one that timed out may still write.
    """
    folder, whole = f"{episode.folder}/weights/{uuid.uuid4().hex[:8]}", hashlib.sha256()
    for number, part in enumerate(parts):
        interrupt()
        store.put(f"{folder}/{number:05}", part)
        whole.update(part)
    return StoredWeights(folder=folder, sha256=whole.hexdigest())


def read_weights(store: Store, trained: StoredWeights) -> Iterator[bytes]:
    """Yield the stored weights in parts, and raise at the end if their hash is wrong."""
    whole = hashlib.sha256()
    for key in store.keys(trained.folder):
        whole.update(part := store.get(key) or b"")
        yield part
    if whole.hexdigest() != trained.sha256:
        raise StoreError(f"{store.url(trained.folder)} is damaged or missing")


def send_weights(store: Store, trained: StoredWeights, runner: RunnerClient, job: str) -> None:
    """Copy stored weights to a pod, which then knows them as those of `job`."""
    runner.send_weights(job, read_weights(store, trained), trained.sha256)


def drop_round_weights(run: Run, episode: StoredEpisode) -> None:
    """Delete the stored weights of an ended episode, but for a model that `teach` keeps."""
    # A rerun's earlier rounds lie with the episode as it was first played, and so does that model.
    folders = [dev.folder for played in episode.rounds() if (dev := played.dev.find())]
    store, kept = run.store, run.episode(episode.assignment.id).trained_model.find()
    for folder in (f"{episode.folder}/weights", *folders):
        for key in store.keys(folder):
            if not (kept and key.startswith(kept.folder)):
                store.delete(key)


def drop_weights(run: Run, but: TrainedModel | None = None) -> None:
    """Delete the stored weights of every attempt, `but` for one model's."""
    for episode in attempts(run):
        for key in run.store.keys(f"{episode.folder}/weights"):
            if not (but and key.startswith(but.folder)):
                run.store.delete(key)
