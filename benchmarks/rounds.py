"""Trains again the jobs that a capable model wrote through `trainsmith mcp`, beside the `sft` job.

`docs/examples/episodes/TASK-N/round-R/` has the files that the agent changed for that round. All
are model-written. Each model is scored on dev and on test, and compared with `sft` item by item.
Weights and scores are kept in `--work`, so the same command goes on where it was stopped.
"""

import argparse
import csv
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.public_data import TASKS
from benchmarks.teach.baselines import MODEL, tf_idf
from tests.support.command import trainsmith
from trainsmith.config import SFT, RunConfig
from trainsmith.engine import Engine, Start, TrainRequest
from trainsmith.engine.factory import make_engine
from trainsmith.episode.eval_sets import FRESH, EvalSet, dev_set_of, eval_set_for
from trainsmith.episode.fixed_jobs import sft_job
from trainsmith.episode.rounds import training_seed
from trainsmith.episode.trial import measure_baseline
from trainsmith.errors import never_interrupt
from trainsmith.jobs.config import parse_job_config, with_models
from trainsmith.jobs.files import read_job
from trainsmith.jobs.task_files import with_task_files
from trainsmith.results.study.comparison import estimate
from trainsmith.runs.planning import Assignment
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import ONE_MODEL, SFT_ON_DATA, Settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith.tasks.data.task import DataTask
from trainsmith.types import JobFiles
from trainsmith_cli.output.text import table

EPISODES = Path(__file__).parents[1] / "docs/examples/episodes"
_FEW_ROWS = 100
_ON_DATA: Settings = {"preset": "smol", "job.base_models": [MODEL], **ONE_MODEL, **SFT_ON_DATA}
SETTINGS: dict[str, Settings] = {
    "intents": _ON_DATA,
    "slots": _ON_DATA,
    "multi_hop": {"job.base_models": ["nano-large"], "eval.items": 1000},
    # Its agent had no tokens for `[sft]`, as on prime-rl, and so more for RL.
    "ledger": {
        "job.base_models": ["nano-large"],
        "eval.items": 1000,
        "job.max_sampled_tokens": 200_000,
        "job.max_trained_tokens": 60_000,
    },
}
_TEACH: Settings = {
    "seed": 0,
    "compute.threads": 1,
    "agent.train": False,
    "study.kind": "teach",
    "study.entrants": [SFT],
    "tasks.per_step": 1,
    "tasks.group_size": 1,
}


@dataclass(frozen=True)
class Model:
    """A trained model: its base, its weights, and its score on each dev and test item."""

    base: str
    weights: Path
    dev: list[float]
    test: list[float]


class Bench:
    """Trains and scores jobs for one task, with the seeds that its episodes had."""

    def __init__(self, engine: Engine, config: RunConfig, work: Path) -> None:
        self._engine, self._config, self._work = engine, config, work
        self._own = Assignment(config, 0, 0, 0)
        self._dev = dev_set_of(self._own)
        self.test = eval_set_for(config, self._own.family, 0, FRESH)

    def sft(self) -> Model:
        """Train the job of `teach sft`."""
        own, base = self._own, self._config.job.base_models[0]
        chosen_on = eval_set_for(self._config, own.family, 0)
        return self._train(SFT, sft_job(self._config, chosen_on, base, own.training_seed), {})

    def rounds(self, episode: Path) -> dict[str, Model]:
        """Train an episode's jobs in order."""
        files, models = JobFiles(), dict[str, Model]()
        for folder in sorted(episode.iterdir()):
            files |= read_job(folder)
            models[folder.name] = self._train(f"{episode.name}-{folder.name}", files, models)
        return models

    def _train(self, name: str, files: JobFiles, earlier: dict[str, Model]) -> Model:
        limits = self._config.job
        job, problems = parse_job_config(files[CONFIG], with_models(limits, earlier))
        if job is None:
            raise SystemExit(f"{name}: {problems[0]}")
        start = earlier.get(named := job.base_model)
        base, weights = start.base if start else named, self._work / f"{name}.safetensors"
        if not weights.exists():
            seed = training_seed(self._own.training_seed, named if start else None)
            files = with_task_files(files, self.test.task, limits)
            request = TrainRequest.of(self._config, files, seed).model_copy(
                update={"start": start and Start(name=named, base_model=base, job="0")}
            )
            draft, first = weights.with_suffix(".draft"), start.weights if start else None
            training = self._engine.train(request, draft, lambda _: None, never_interrupt, first)
            if training.fault:
                raise SystemExit(f"{name}: {training.fault}")
            draft.rename(weights)
        dev = self._scores(self._dev, base, weights, weights.with_suffix(".dev.json"))
        test = self._scores(self.test, base, weights, weights.with_suffix(".test.json"))
        return Model(base, weights, dev, test)

    def _scores(self, eval_set: EvalSet, base: str, weights: Path, kept: Path) -> list[float]:
        if not kept.exists():
            self._engine.forget()
            score = eval_set.score(
                base, None, lambda asked: self._engine.generate(asked, weights, never_interrupt)
            )
            kept.write_text(json.dumps([reply.score for reply in score.replies]))
        return list(json.loads(kept.read_text()))


def main() -> None:
    """Print a table for each task."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".trainsmith/rounds-benchmark"))
    parser.add_argument("--task", choices=SETTINGS, action="append")
    arguments = parser.parse_args()
    for name in arguments.task or SETTINGS:
        (work := arguments.work.resolve() / name).mkdir(parents=True, exist_ok=True)
        config = resolve(_TEACH | SETTINGS[name] | {"tasks.families": [_family(name, work)]})
        with Sandbox(home := Home(work / "home")) as sandbox:
            bench = Bench(engine := make_engine(sandbox, config.compute), config, work)
            untrained = measure_baseline(engine, home.store, bench.test, config.job.base_models[0])
            rows = [["untrained", "", f"{untrained.score:.4f}", "", "", ""], *_rows(name, bench)]
        header = ("model", "dev", "test", "errors", "fewer than sft", "lead over sft (95%)")
        print(f"\n{name}: {untrained.items} {bench.test.source}\n{table(header, rows)}", flush=True)
    print("\n* is the round that was best on dev, and so the one that the episode handed back.")


def _family(name: str, work: Path) -> str:
    if name not in TASKS:
        return name
    if not (path := work / f"{name}.toml").exists():
        few = (
            _few_rows(TASKS[name].file("train"), work / "train.csv") if name == "intents" else None
        )
        trainsmith(work / "home", *TASKS[name].family_new(path, few)).check_returncode()
    return pin(str(path))


def _few_rows(source: Path, target: Path) -> Path:
    with source.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *random.Random(0).sample(rows, _FEW_ROWS)])
    return target


def _rows(name: str, bench: Bench) -> Iterator[list[str]]:
    sft, task = bench.sft(), bench.test.task
    yield [SFT, f"{fmean(sft.dev):.4f}", *_beside(sft.test, sft.test)[:2], "", ""]
    if isinstance(task, DataTask) and task.scorer.labels:
        scores = list(map(task.score, task.splits.test, tf_idf(task)))
        yield ["TF-IDF", "", *_beside(scores, sft.test)]
    for episode in sorted(EPISODES.glob(f"{name}-*")):
        models = bench.rounds(episode)
        best = max(reversed(models), key=lambda each: fmean(models[each].dev))
        for each, model in models.items():
            title = f"{episode.name} {each}{' *' if each == best else ''}"
            yield [title, f"{fmean(model.dev):.4f}", *_beside(model.test, sft.test)]


def _beside(scores: list[float], sft: list[float]) -> list[str]:
    lead = estimate([own - other for own, other in zip(scores, sft, strict=True)])
    errors, sft_errors = (len(each) - sum(each) for each in (scores, sft))
    ends = "" if lead.low is None else f" ({lead.low:+.3f} to {lead.high:+.3f})"
    fewer = f"{1 - errors / sft_errors:.0%}" if sft_errors else "-"
    return [f"{fmean(scores):.4f}", f"{errors:g}", fewer, f"{lead.mean:+.3f}{ends}"]


if __name__ == "__main__":
    main()
