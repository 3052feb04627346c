"""`trainsmith status`."""

import json
from argparse import Namespace
from typing import Any

from trainsmith.home import Home
from trainsmith.runs import Run, run_names
from trainsmith_cli.progress import step_line
from trainsmith_cli.summary import steps_table
from trainsmith_cli.text import plain, table
from workers.whereabouts import has_workers


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    names = run_names(home.store) if arguments.name is None else [arguments.name]
    runs = [Run(home.store, name) for name in names]
    if arguments.json:
        for run in runs:
            print(json.dumps(_fields(run, home)))
    elif arguments.name is not None:
        print(describe(runs[0], home))
    elif runs:
        rows = (
            [run.name, _state(run, home), f"{run.steps_done}/{run.config.steps}"] for run in runs
        )
        print(table(("name", "state", "steps"), rows))
    else:
        print(f"There is no run in {plain(str(home.path))}. Start one with `trainsmith run`.")
    return 0


def describe(run: Run, home: Home) -> str:
    fields = _fields(run, home)
    steps_done = fields["steps_done"]
    lines = [f"{run.name}: {fields['state']}, {steps_done} of {run.config.steps} steps done"]
    if fields["error"]:
        lines.append(f"Cause: {fields['error']}")
    if steps_done < run.config.steps:
        lines.append(step_line(run, steps_done)[0])
    lines += [
        "",
        steps_table(run),
        "",
        f"Seed: {run.config.seed}",
        f"Adapter: {fields['adapter'] or '-'}",
    ]
    return plain("\n".join(lines))


def _state(run: Run, home: Home) -> str:
    # A killed process cannot record that it stopped.
    return "interrupted" if run.state == "running" and not has_workers(home) else run.state


def _fields(run: Run, home: Home) -> dict[str, Any]:
    status = run.status.find()
    return {
        "name": run.name,
        "state": _state(run, home),
        "steps_done": run.steps_done,
        "steps": run.config.steps,
        # Every provider that exists so far runs on the user's own machine.
        "spent_usd": 0.0,
        "adapter": run.adapter,
        "seed": run.config.seed,
        "error": status.error if status else None,
    }
