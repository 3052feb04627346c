"""Does the hidden score tell a sound job from spoilt ones? Prints a Markdown table."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from tests.support.example_jobs import CHANGES, FAMILIES, example_job
from trainsmith.config import RunConfig
from trainsmith.engine.builtin import BuiltinEngine
from trainsmith.episode.trial import Trial, run_trial
from trainsmith.jobs.probe import check_job
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.folder import FolderStore


def main() -> None:
    """Train each example job with several seeds, and print its gain."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print("| Family | Job | Updates | Before | After | Gain (lowest to highest) | Reward |")
    print("|---|---|---|---|---|---|---|")
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        engine, store = BuiltinEngine(sandbox), FolderStore(Path(folder))
        for family in FAMILIES:
            for kind, changes in CHANGES.items():
                files = example_job(family, changes)
                verdict = check_job(files, sandbox=sandbox)
                if not verdict.valid or (model := verdict.base_model) is None:
                    raise SystemExit(f"{family}, {kind}: {verdict.problems[0]}")
                trials = [
                    run_trial(engine, store, RunConfig(seed=seed), files, model, family, 0)
                    for seed in seeds
                ]
                print(f"| `{family}` | {kind} | {_cells(trials, model)} |", flush=True)


def _cells(trials: list[Trial], model: str) -> str:
    scores = [(t.baselines[model], t.post) for t in trials if t.post is not None]
    if len(scores) < len(trials):
        raise SystemExit(f"a job failed: {[t.training.fault for t in trials]}")
    gains, updates = [post - pre for pre, post in scores], [t.training.updates for t in trials]
    cells = (
        f"{fmean(updates):.1f}",
        *(f"{fmean(column):.2f}" for column in zip(*scores, strict=True)),
        f"{fmean(gains):+.2f} ({min(gains):+.2f} to {max(gains):+.2f})",
        f"{fmean(t.terms.reward or 0 for t in trials):.2f}",
    )
    return " | ".join(cells)


if __name__ == "__main__":
    main()
