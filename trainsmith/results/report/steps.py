"""Reads one step for the report: its figures, a row for each episode, and all that a row opens."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from trainsmith.billing.pool_use import pool_use
from trainsmith.billing.prices import cost
from trainsmith.results.report.figures import figures
from trainsmith.results.rounds import round_views
from trainsmith.results.study.findings import Json
from trainsmith.results.transcript import final_files, messages, result_lines, training_lines
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.reruns import execution_of, versions
from trainsmith.runs.run import Run
from trainsmith.store.folder import FolderStore

MAX_TEXT_LENGTH = 20_000
_ROW = {"id", "revision", "family", "outcome", "cause", "attempts", "base_model", "post", "reward"}
_READERS_OF_A_BUCKET = 16


@dataclass(frozen=True)
class StepPart:
    """One step's part of the report.

    `public` is read as the page opens, and `details` is unpacked when an episode is opened.
    `results` leaves out reruns and held-out episodes.
    """

    step: int
    results: list[EpisodeResult]
    public: Json
    details: str


@dataclass(frozen=True)
class _Read:
    result: EpisodeResult
    details: Json


class StepReader:
    """Reads a run's steps, and caches whatever can no longer change."""

    def __init__(self) -> None:
        self._closed: dict[tuple[str, int], tuple[list[str], StepPart]] = {}
        self._open: dict[str, _Read] = {}

    def read(self, run: Run, inherited: int | None) -> list[StepPart]:
        """Read all of a run's steps, or only those that a later run has `inherited`."""
        done, prefix = run.steps_done, f"{run.folder}/revisions/"
        reruns = run.store.keys(prefix.rstrip("/"))
        ended = [key.removeprefix(prefix) for key in reruns if key.endswith("/result.json")]
        parts = []
        for step in range(done if inherited is None else inherited):
            own = [key for key in ended if int(key[1:].partition("-")[0]) == step]
            kept = self._closed.get((run.uid, step))
            # The pool's last reading comes a moment after the update.
            if kept is None or kept[0] != own or (step == done - 1 and not kept[1].public["pool"]):
                episodes = run.to_play(step)
                kept = self._closed[run.uid, step] = own, self._part(run, step, episodes, own, True)
            parts.append(kept[1])
        for step in (
            range(done, max(done + 1, run.steps_begun)) if inherited is None else [inherited]
        ):
            own = [key for key in ended if int(key[1:].partition("-")[0]) == step]
            episodes = run.to_play(step) if inherited is None else run.held_out(step)
            parts.append(self._part(run, step, episodes, own, False))
        return parts

    def _part(
        self,
        run: Run,
        step: int,
        episodes: list[StoredEpisode],
        rerun_keys: list[str],
        closed: bool,
    ) -> StepPart:
        ids = sorted(
            {key.partition("/")[0] for key in rerun_keys} & {e.assignment.id for e in episodes}
        )
        every = episodes + [later for each in ids for later in versions(run, each)[1:]]
        readers = 1 if isinstance(run.store, FolderStore) else _READERS_OF_A_BUCKET
        with ThreadPoolExecutor(readers) as threads:
            found = list(
                threads.map(lambda e: self._open.pop(e.folder, None) or _read(run, e), every)
            )
        pairs = [(episode, read) for episode, read in zip(every, found, strict=True) if read]
        if not closed:
            self._open |= {episode.folder: read for episode, read in pairs}
        firsts = [read.result for episode, read in pairs if not episode.rerun]
        own, held_out = ([r for r in firsts if r.id[0] == kind] for kind in "sh")
        # The first episodes to end are no fair sample, so a part of a step or a check has no point.
        whole_check = held_out and len(held_out) == len(run.held_out(step))
        public = {
            "step": step,
            "size": len(episodes),
            "train": figures(run.config.reward, own) if closed and own else None,
            "held_out": figures(run.config.reward, held_out) if whole_check else None,
            "episodes": [_row(read.result) for _, read in pairs],
            **(_pool_and_update(run, step) if closed else {"pool": None}),
        }
        packed = gzip.compress(json.dumps([read.details for _, read in pairs]).encode(), 3, mtime=0)
        return StepPart(step, own, public, base64.b64encode(packed).decode())


def _pool_and_update(run: Run, step: int) -> Json:
    found, use = run.update(step).read().diagnostics, pool_use(run, step)
    return {
        "pool": use and asdict(use),
        "tinker_usd": found and cost(run.config, found.tokens),
        "update": found and found.model_dump(exclude={"mean_reward", "tokens"}),
    }


def _row(result: EpisodeResult) -> Json:
    notes = [note.cause for note in result.integrity]
    return result.model_dump(include=_ROW) | {"notes": notes, "entrant": result.entrant}


def _read(run: Run, episode: StoredEpisode) -> _Read | None:
    if (result := episode.result.find()) is None:
        return None
    turns = episode.turns()
    training = best.training.find() if (best := episode.best_round(turns)) else None
    verdicts = [turn.verdict for turn in turns if turn.verdict]
    details = {
        "result": result_lines(run.config.reward, result),
        "probe": [[each.valid, each.lines()] for each in verdicts],
        "curve": training.curve if training else [],
        "losses": training.losses if training else [],
        "training": training_lines(training) if training else [],
        "rounds": [[view.title, _cut(view.change)] for view in round_views(episode, turns)],
        "files": [[name, _cut(text)] for name, text in final_files(episode, turns).items()],
        "messages": [[who, _cut(text)] for who, text in messages(episode, turns)],
        "execution": execution_of(run, episode),
    }
    return _Read(result, details)


def _cut(text: str) -> str:
    if (over := len(text) - MAX_TEXT_LENGTH) <= 0:
        return text
    return f"{text[:MAX_TEXT_LENGTH]}\n[{over:,} more characters: see `trainsmith show`]"
