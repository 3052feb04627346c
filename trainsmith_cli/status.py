"""`trainsmith status`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from trainsmith.billing.budget import spend
from trainsmith.checkpoints import head_will_expire
from trainsmith.home import Home
from trainsmith.records import RunStatus
from trainsmith.runs import Run, run_names
from trainsmith.study.findings import findings
from trainsmith_cli.findings import findings_text
from trainsmith_cli.health import diagnostics_table, step_diagnostics, waiting, waiting_line
from trainsmith_cli.progress import step_line
from trainsmith_cli.queues import Queues, find_queues, print_queues, queues_text
from trainsmith_cli.text import count, plain, table, usd
from workers.whereabouts import has_workers


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    if arguments.queues:
        return print_queues(home, arguments.json)
    names = run_names(home.store) if arguments.name is None else [arguments.name]
    runs, queues = [Run(home.store, name) for name in names], find_queues(home)
    if arguments.json:
        for run in runs:
            print(json.dumps(_fields(run, home, queues)))
        return 0
    if arguments.name is not None:
        print(describe(runs[0], home, queues))
    elif runs:
        rows = (
            [run.name, _state(run, home, queues), f"{run.steps_done}/{run.config.steps}"]
            for run in runs
        )
        print(table(("name", "state", "steps"), rows))
    else:
        print(f"There is no run in {plain(str(home.path))}. Start one with `trainsmith run`.")
    if queues:
        print(f"\n{queues_text(queues)}")
    return 0


def describe(run: Run, home: Home, queues: Queues | None = None) -> str:
    fields = _fields(run, home, queues)
    steps_done = fields["steps_done"]
    lines = [f"{run.name}: {fields['state']}, {steps_done} of {run.config.steps} steps done"]
    if fields["error"]:
        lines.append(f"Cause: {fields['error']}")
    for step in range(steps_done, min(run.steps_begun, run.config.steps)):
        lines.append(step_line(run, step, {})[0])
    if fields["waiting"]:
        lines.append(waiting_line(fields["waiting"]))
    if fields["boot_failure"] and fields["state"] == "running":
        lines.append(f"The last pod that did not start: {fields['boot_failure']}")
    lines += ["", findings_text(run, fields["findings"]), ""]
    if fields["diagnostics"] and run.config.study.kind == "train":
        lines += [diagnostics_table(fields["diagnostics"]), ""]
    if run.lineage:
        chain = (f"{origin.run} ({count(origin.steps, 'step')})" for origin in run.lineage)
        lines.append(f"Started from: {', then '.join(chain)}")
    lines.append(f"Seed: {run.config.seed}")
    if run.config.study.kind == "train":
        lines.append(f"Adapter: {fields['adapter'] or '-'}")
    return plain("\n".join([*lines, *_hosted_lines(run, fields)]))


def _hosted_lines(run: Run, fields: dict[str, Any]) -> Iterator[str]:
    config, budget = run.config, fields["budget"]
    if config.agent.policy == "tinker":
        why = ", as its prices are not set" if budget["tinker_usd"] is None else ""
        yield f"Spent on Tinker: {usd(budget['tinker_usd'])}{why}"
        if fields["state"] != "running" and head_will_expire(run):
            yield f"That adapter will expire. `trainsmith run --name {run.name}` has it kept."
    if config.compute.provider == "runpod":
        yield f"Spent on Runpod: {usd(budget['runpod_usd'])}"
    if config.budget.usd:
        spent, reserved = usd(fields["spent_usd"]), usd(budget["reserved_usd"])
        yield f"Cap: {usd(config.budget.usd)}, of which {spent} is spent and {reserved} reserved"
    if budget["pods"]:
        yield f"It has {count(budget['pods'], 'rented pod')}: see `trainsmith pods`."
    way = f"trainsmith resume {run.name}" if config.study.kind == "train" else "the same command"
    if fields["paused_by"] == "user":
        yield f"Nothing is lost. Go on with: {way}"
    if fields["paused_by"] == "cap":
        yield f"Nothing is lost. Go on with a higher cap: {way} --cap USD"
    if fields["paused_by"] == "breaker":
        yield f"Nothing is lost. Mend the cause or raise that setting, and go on with: {way}"


def _state(run: Run, home: Home, queues: Queues | None) -> str:
    # A killed process cannot record that it stopped.
    served = has_workers(home) or any(each["pollers"] for each in queues or ())
    return "interrupted" if run.state == "running" and not served else run.state


def _paused_by(status: RunStatus | None) -> str | None:
    if status is None or status.state != "paused":
        return None
    return "user" if status.by_user else "breaker" if status.breaker else "cap"


def _fields(run: Run, home: Home, queues: Queues | None) -> dict[str, Any]:
    status, spent, failure = run.status.find(), spend(run), run.boot_failure.find()
    return {
        "name": run.name,
        "state": _state(run, home, queues),
        "steps_done": run.steps_done,
        "steps": run.config.steps,
        "spent_usd": spent.total,
        "budget": {
            "cap_usd": run.config.budget.usd,
            "tinker_usd": spent.tinker,
            "runpod_usd": spent.runpod,
            "reserved_usd": spent.reserved,
            "pods": spent.pods,
        },
        "boot_failure": failure and failure.cause,
        "adapter": run.adapter,
        "seed": run.config.seed,
        "error": status.error if status else None,
        "paused_by": _paused_by(status),
        "waiting": waiting(run),
        "lineage": [{"run": origin.run, "steps": origin.steps} for origin in run.lineage],
        "diagnostics": step_diagnostics(run),
        "kind": run.config.study.kind,
        "findings": findings(run),
        "queues": queues,
    }
