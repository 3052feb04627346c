"""Does the agent learn, and does the skill carry over? Two full runs, an eval, and their curves.

It works in $TRAINSMITH_HOME, so it goes on from where it was stopped.
"""

import argparse
import subprocess
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from tests.support.command import PROGRAM
from trainsmith.results.study.comparison import MEASURES
from trainsmith.results.study.findings import held_out_checks
from trainsmith.runs.run import Run, open_run
from trainsmith.runs.scores import mean, unchanged

SEEDS, STEPS, EVAL_SEED, EVAL_TASKS = (1, 2), 30, 3, 40
PANELS = {
    "reward": "Mean reward, five families",
    "post": "Hidden score of the trained models",
    "best_base": "Chose the stronger base model",
}


def main() -> None:
    """Do the runs and the eval, and draw their curves."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("docs/learning.svg"))
    picture, names = parser.parse_args().picture, [f"seed{seed}" for seed in SEEDS]
    for name, seed in zip(names, SEEDS, strict=True):
        _trainsmith(f"run --name {name} --seed {seed} --steps {STEPS} --set held_out.every=10")
    _trainsmith(f"eval {' '.join(names)} --seed {EVAL_SEED} --tasks {EVAL_TASKS}")
    draw([open_run(name) for name in names], picture)


def draw(runs: Sequence[Run], picture: Path) -> None:
    """Save the runs' learning curves as one picture."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trainsmith", "font.size": 9})
    figure, grid = plt.subplots(2, 2, figsize=(9, 6), layout="constrained", sharex=True)
    *panels, held_out = grid.flat
    by_run = {run.name: [run.results(step) for step in range(run.steps_done)] for run in runs}
    for axes, (measure, title) in zip(panels, PANELS.items(), strict=True):
        for name, steps in by_run.items():
            axes.plot([mean(map(MEASURES[measure], results)) for results in steps], label=name)
        axes.set_title(title)
    pooled = [[r for own in step for r in own] for step in zip(*by_run.values(), strict=True)]
    bar = {"color": "grey", "linestyle": "--"}
    nothing = [unchanged(runs[0].config.reward, results) for results in pooled]
    panels[0].plot(nothing, label="a job that changes nothing", **bar)
    untrained = [mean(result.best_pre for result in results) for results in pooled]
    panels[1].plot(untrained, label="the best untrained model", **bar)
    _draw_held_out(held_out, runs)
    for axes in grid.flat:
        axes.legend(loc="lower right", frameon=False)
        axes.grid(alpha=0.25)
    figure.supxlabel("Outer steps", fontsize=9)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


def _draw_held_out(axes: Axes, runs: Sequence[Run]) -> None:
    bars = []
    for run in runs:
        rounds = held_out_checks(run)
        rewards = [each["means"]["reward"] for each in rounds]
        axes.errorbar(
            [each["step"] for each in rounds],
            [reward["mean"] for reward in rewards],
            [reward["high"] - reward["mean"] for reward in rewards],
            marker="o",
            capsize=3,
            label=run.name,
        )
        bars += [each["unchanged"] for each in rounds]
    axes.axhline(mean(bars) or 0, color="grey", linestyle="--", label="a job that changes nothing")
    axes.set_title("Mean reward on triage, held out (95% intervals)")


def _trainsmith(arguments: str) -> None:
    print(f"\n$ trainsmith {arguments}", flush=True)
    subprocess.run([PROGRAM, *arguments.split()], check=True)


if __name__ == "__main__":
    main()
