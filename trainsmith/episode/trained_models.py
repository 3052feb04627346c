"""The small models that `teach` trains: keeping their weights, and choosing the best."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator

from trainsmith.errors import Interrupt, StoreError
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import TrainedModel
from trainsmith.runs.run import Run
from trainsmith.store import Store
from trainsmith.types import Score


def attempts(run: Run) -> list[StoredEpisode]:
    return [episode for step in range(run.config.steps) for episode in run.step(step)]


def could_win(run: Run, score: Score) -> bool:
    """Gigabytes are not fetched for an attempt that another has already beaten."""
    others = (episode.score.find() for episode in attempts(run))
    return all(other.score <= score.score for other in others if other)


def winner(run: Run) -> StoredEpisode | None:
    """By hidden score alone, and the first of equals. No fresh score is looked at."""
    scored = [
        episode
        for episode in attempts(run)
        if episode.score.find() and episode.trained_model.find()
    ]
    return max(scored, key=lambda episode: episode.score.read().score, default=None)


def keep_weights(
    store: Store, episode: StoredEpisode, parts: Iterable[bytes], interrupt: Interrupt
) -> tuple[str, str]:
    """Their folder and SHA-256. Each try has its own, since one that timed out may still write."""
    folder, whole = f"{episode.folder}/weights/{uuid.uuid4().hex[:8]}", hashlib.sha256()
    for number, part in enumerate(parts):
        interrupt()
        store.put(f"{folder}/{number:05}", part)
        whole.update(part)
    return folder, whole.hexdigest()


def read_weights(store: Store, trained: TrainedModel) -> Iterator[bytes]:
    """Raises after the last part if they are not those that were scored."""
    whole = hashlib.sha256()
    for key in store.keys(trained.folder):
        whole.update(part := store.get(key) or b"")
        yield part
    if whole.hexdigest() != trained.sha256:
        raise StoreError(f"{store.url(trained.folder)} is damaged or missing")


def drop_other_weights(run: Run, kept: TrainedModel) -> None:
    for episode in attempts(run):
        for key in run.store.keys(f"{episode.folder}/weights"):
            if not key.startswith(kept.folder):
                run.store.delete(key)
