"""`trainsmith status`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from trainsmith.billing.spend import spend
from trainsmith.errors import StoreError
from trainsmith.loop.checkpoints import head_will_expire
from trainsmith.results.study.findings import findings
from trainsmith.runs.presence import attendance
from trainsmith.runs.records import RunStatus
from trainsmith.runs.run import Run, run_names
from trainsmith.store.home import Home
from trainsmith_cli import listing
from trainsmith_cli.findings import findings_text
from trainsmith_cli.health import diagnostics_table, step_diagnostics, waiting, waiting_line
from trainsmith_cli.progress import step_line
from trainsmith_cli.queues import find_queues, print_queues, queues_text
from trainsmith_cli.text import count, plain, table, usd


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    if arguments.queues:
        return print_queues(home, arguments.json)
    if arguments.name is not None:
        Run(home.store, arguments.name)
    names = run_names(home.store) if arguments.name is None else [arguments.name]
    queues, rows, status = find_queues(home, names), [], 0
    for name in names:
        try:
            run = Run(home.store, name)
            if arguments.json:
                print(json.dumps(_fields(run, home) | listing.extent(run) | {"queues": queues}))
            elif arguments.name is not None:
                print(describe(run, home))
            else:
                rows.append(listing.row(run, _state(run, home)))
        except StoreError as error:
            # One that cannot be read hides no other.
            print(f"trainsmith: {plain(str(error))}", file=sys.stderr)
            status = 1
    if rows:
        print(table(listing.HEADER, rows))
    elif not (names or arguments.json):
        print(f"There is no run in {plain(str(home.path))}. Start one with `trainsmith run`.")
    if queues and not arguments.json:
        print(f"\n{queues_text(queues)}")
    return status


def describe(run: Run, home: Home) -> str:
    fields = _fields(run, home)
    steps_done = fields["steps_done"]
    lines = [f"{run.name}: {fields['state']}, {steps_done} of {run.config.steps} steps done"]
    if warning := run.sandbox_warning:
        lines.append(warning)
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
    if config.agent.policy == "openai":
        why = ", as its prices are not set" if budget["endpoint_usd"] is None else ""
        yield f"Spent on the endpoint: {usd(budget['endpoint_usd'])}{why}"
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


def _state(run: Run, home: Home) -> str:
    """A killed process cannot record that it stopped, so this looks at who is alive."""
    status, present = run.current_status(), attendance(home)
    if status.state != "running":
        return status.state
    if status.driver:
        served = present.on(status.driver.server).serves(run)
    else:
        served = any(each.names(run) for each in present.present)
    return "running" if served else "interrupted"


def _paused_by(status: RunStatus) -> str | None:
    if status.state != "paused":
        return None
    return "user" if status.by_user else "breaker" if status.breaker else "cap"


def _fields(run: Run, home: Home) -> dict[str, Any]:
    status, spent, failure = run.current_status(), spend(run), run.boot_failure.find()
    return {
        "name": run.name,
        "state": _state(run, home),
        "steps_done": run.steps_done,
        "steps": run.config.steps,
        "spent_usd": spent.total,
        "budget": {
            "cap_usd": run.config.budget.usd,
            "tinker_usd": spent.tinker,
            "endpoint_usd": spent.endpoint,
            "runpod_usd": spent.runpod,
            "reserved_usd": spent.reserved,
            "pods": spent.pods,
        },
        "boot_failure": failure and failure.cause,
        "adapter": run.adapter,
        "seed": run.config.seed,
        "error": status.error,
        "paused_by": _paused_by(status),
        "waiting": waiting(run),
        "lineage": [{"run": origin.run, "steps": origin.steps} for origin in run.lineage],
        "diagnostics": step_diagnostics(run),
        "kind": run.config.study.kind,
        "findings": findings(run),
        "sandbox_without": run.weakened,
    }
