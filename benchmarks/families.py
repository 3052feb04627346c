"""Is each family solvable, not guessable, and within the nano models' reach? Prints two tables.

The checker takes 200 items of each of 16 variants. Every solver scores 1, and the best guess scores
0.100, on `dispatch` at the small level. On variants 0 to 3 of that level, on 2 cores of an Intel
Xeon, the mean hidden scores are:

    family           nano-small  nano-large  nano-large after the sound job
    calc_chain       0.18        0.46        0.85
    dispatch         0.11        0.38        0.84
    ledger           0.18        0.47        0.88
    multi_hop        0.18        0.46        0.84
    string_pipeline  0.24        0.46        0.87
    triage           0.14        0.43        0.86
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from trainsmith.config import RunConfig
from trainsmith.engine.builtin import BuiltinEngine
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.fixed_jobs import sound_job
from trainsmith.episode.trial import run_trial
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.folder import FolderStore
from trainsmith.tasks.checker import check_family
from trainsmith.tasks.loading import installed_families

SMALL, LARGE = RunConfig().job.base_models


def main() -> None:
    """Print each family's checks, and what a sound job gains on it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=4, help="to train on, for each family")
    variants = parser.parse_args().variants
    _checks()
    _gains(variants)


def _checks() -> None:
    print("| Family | Level | Tool calls | Solver | Constant | Random | No tools |")
    print("|---|---|---|---|---|---|---|")
    for family in installed_families():
        checks = check_family(family, variants=16)
        if failed := [check for check in checks if not check.passed]:
            raise SystemExit(f"{family}: {failed[0].detail}")
        for level in ("small", "full"):
            found = {k: v for c in checks if c.level == level for k, v in c.figures.items()}
            scores = (f"{found[way]:.3f}" for way in ("solver", "constant", "random", "no_tool"))
            calls = f"{found['fewest_calls']} to {found['most_calls']}"
            print(f"| `{family}` | {level} | {calls} | {' | '.join(scores)} |", flush=True)


def _gains(variants: int) -> None:
    print(f"\n| Family | `{SMALL}` | `{LARGE}` | After the sound job | Gain |")
    print("|---|---|---|---|---|")
    config = RunConfig(seed=0)
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        engine, store = BuiltinEngine(sandbox), FolderStore(Path(folder))
        for family in installed_families():
            rows = []
            for variant in range(variants):
                job = sound_job(config, eval_set_for(config, family, variant), LARGE, seed=0)
                trial = run_trial(engine, store, config, job, LARGE, family, variant)
                if trial.post is None:
                    raise SystemExit(f"{family}: {trial.training.fault}")
                small, large = trial.baselines[SMALL], trial.baselines[LARGE]
                rows.append((small, large, trial.post, trial.post - max(small, large)))
            cells = (
                f"{fmean(c):.2f} ({min(c):.2f} to {max(c):.2f})" for c in zip(*rows, strict=True)
            )
            print(f"| `{family}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
