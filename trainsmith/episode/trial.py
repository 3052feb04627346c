"""Trains and scores one job in this process, as an episode would, with no agent and no server."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainsmith.config import RunConfig
from trainsmith.engine import WEIGHTS_FILE, Engine, TrainRequest
from trainsmith.episode.breakdown import break_down
from trainsmith.episode.eval_sets import DEV, EvalSet, eval_set_for
from trainsmith.episode.grade import job_reward
from trainsmith.episode.integrity import integrity_notes, with_overlap
from trainsmith.episode.untrained import Answer, measure_untrained
from trainsmith.errors import never_interrupt
from trainsmith.jobs.task_files import with_task_files
from trainsmith.reward import RewardTerms
from trainsmith.runs.planning import Assignment
from trainsmith.runs.records import Breakdown
from trainsmith.store import Store
from trainsmith.tasks.loading import data_task
from trainsmith.types import JobFiles, Problem, Score, Training
from trainsmith.utils.seeds import derive_seed


@dataclass(frozen=True)
class Trial:
    """What came of training and scoring one job by hand."""

    baselines: dict[str, float]
    training: Training
    post: float | None
    terms: RewardTerms
    integrity: list[Problem]
    eval_set: EvalSet
    breakdown: Breakdown

    @property
    def items(self) -> int:
        """How many items it was scored on."""
        return len(self.eval_set.items)


def run_trial(
    engine: Engine,
    store: Store,
    config: RunConfig,
    files: JobFiles,
    base_model: str,
    family: str,
    variant: int,
    report: Callable[[Training], None] = lambda _: None,
    like: Assignment | None = None,
    weights: Path | None = None,
    checkpoint: Path | None = None,
) -> Trial:
    """Train and score a job that has passed the probe.

    `store` caches the baselines, and `like` is an episode whose seeds to use. The trained model is
    left in the file `weights`, if that is given, and a `checkpoint` folder lets the job go on.
    """
    # A person who improves a job by its wrong replies must not be shown the hidden rows, nor
    # the ones that `teach` quotes, whose edition is negative.
    edition = max(like.edition, 0) if like else DEV if data_task(family) else 0
    eval_set = eval_set_for(config, family, variant, edition)
    for model in config.job.base_models:
        measure_baseline(engine, store, eval_set, model)
    seed = like.training_seed if like else derive_seed(config.chosen_seed, "training")
    request = TrainRequest.of(config, with_task_files(files, eval_set.task, config.job), seed)
    with tempfile.TemporaryDirectory(prefix="trainsmith-weights-") as folder:
        weights = weights or Path(folder, WEIGHTS_FILE)
        training = engine.train(request, weights, report, never_interrupt, checkpoint=checkpoint)
        score = None if training.fault else _evaluate(engine, eval_set, base_model, weights)
    post, breakdown = (score.score, break_down(eval_set, score)) if score else (None, Breakdown())
    baselines = eval_set.baselines(store)
    terms = job_reward(config, training, post, baselines, 1)
    training, items = with_overlap(training, eval_set.items, eval_set.task), len(eval_set.items)
    notes = [] if post is None else integrity_notes(training, baselines[base_model], post, items)
    return Trial(baselines, training, post, terms, notes, eval_set, breakdown)


def measure_baseline(engine: Engine, store: Store, eval_set: EvalSet, model: str) -> Score:
    """Return an untrained model's stored score, or else measure and store it."""
    if found := eval_set.baseline(store, model).find():
        return found
    with _asking(engine, None) as answer:
        return measure_untrained(store, eval_set, model, answer)


def _evaluate(engine: Engine, eval_set: EvalSet, model: str, weights: Path) -> Score:
    with _asking(engine, weights) as answer:
        return eval_set.score(model, None, answer)


@contextmanager
def _asking(engine: Engine, weights: Path | None) -> Iterator[Answer]:
    try:
        yield lambda asked: engine.generate(asked, weights, never_interrupt)
    finally:
        engine.forget()
