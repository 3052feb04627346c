"""`trainsmith status`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from trainsmith.checkpoints import head_will_expire
from trainsmith.home import Home
from trainsmith.runs import Run, run_names
from trainsmith.spending import spent
from trainsmith_cli.health import diagnostics_table, step_diagnostics, waiting, waiting_line
from trainsmith_cli.progress import step_line
from trainsmith_cli.summary import steps_table
from trainsmith_cli.text import count, plain, table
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
    if fields["waiting"]:
        lines.append(waiting_line(fields["waiting"]))
    lines += ["", steps_table(run), ""]
    if fields["diagnostics"]:
        lines += [diagnostics_table(fields["diagnostics"]), ""]
    if run.lineage:
        chain = (f"{origin.run} ({count(origin.steps, 'step')})" for origin in run.lineage)
        lines.append(f"Started from: {', then '.join(chain)}")
    lines += [f"Seed: {run.config.seed}", f"Adapter: {fields['adapter'] or '-'}"]
    if run.config.agent.policy == "tinker":
        lines += _tinker_lines(run, fields["state"], fields["spent_usd"])
    return plain("\n".join(lines))


def _tinker_lines(run: Run, state: str, usd: float | None) -> Iterator[str]:
    amount = "unknown, as its prices are not set" if usd is None else f"${usd:,.2f}"
    yield f"Spent on Tinker: {amount}"
    if state != "running" and head_will_expire(run):
        yield f"That adapter will expire. `trainsmith run --name {run.name}` has it kept."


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
        "spent_usd": spent(run),
        "adapter": run.adapter,
        "seed": run.config.seed,
        "error": status.error if status else None,
        "waiting": waiting(run),
        "lineage": [{"run": origin.run, "steps": origin.steps} for origin in run.lineage],
        "diagnostics": step_diagnostics(run),
    }
