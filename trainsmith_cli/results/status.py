"""`trainsmith status`: one run's state, the list of runs, and the queues."""

import asyncio
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, Option

from trainsmith.billing.spend import spend
from trainsmith.errors import StoreError, TrainsmithError
from trainsmith.results.study.findings import comparison, teach_findings
from trainsmith.runs.run import Run, run_names
from trainsmith.runs.scores import mean
from trainsmith.store.home import Home
from trainsmith.utils.words import number
from trainsmith_cli.options import JsonLines, complete_run_name
from trainsmith_cli.output.status import run_state, status_fields, status_text
from trainsmith_cli.output.text import age, duration, plain, size, table, usd
from workers.addresses import named_server, served_at

_RUNS_HEADER = ("name", "kind", "state", "steps", "result", "spent", "size", "age", "note")
Queues = list[dict[str, Any]]
_TIMEOUT_SECONDS = 10


def status_command(
    name: Annotated[
        str | None,
        Argument(
            metavar="NAME",
            help="The run's name. Default: list every run.",
            autocompletion=complete_run_name,
        ),
    ] = None,
    only_queues: Annotated[
        bool, Option("--queues", help="Show only the queues' backlogs and pollers.")
    ] = False,
    as_json: JsonLines = False,
) -> int:
    """Show a run's state and its results by step; or list the runs."""
    home = Home.from_environment()
    if only_queues:
        return _print_queues(home, as_json)
    if name is not None:
        Run(home.store, name)
    names = run_names(home.store) if name is None else [name]
    queues, rows, status = _find_queues(home, names), [], 0
    for each in names:
        try:
            run = Run(home.store, each)
            if as_json:
                print(
                    json.dumps(status_fields(run, home) | _size_and_age(run) | {"queues": queues})
                )
            elif name is not None:
                print(status_text(run, home))
            else:
                rows.append(_run_row(run, run_state(run, home)))
        except StoreError as error:
            # One that cannot be read hides no other.
            print(f"trainsmith: {plain(str(error))}", file=sys.stderr)
            status = 1
    if rows:
        print(table(_RUNS_HEADER, rows))
    elif not (names or as_json):
        print(f"There is no run in {plain(str(home.path))}. Start one with `trainsmith run`.")
    if queues and not as_json:
        print(f"\n{_queues_text(queues)}")
    return status


def _size_and_age(run: Run) -> dict[str, Any]:
    """The age is None for a run of format 1, which did not record when it was created."""
    seconds = run.created and round(time.time() - run.created)
    return {"size_bytes": run.store.size(run.folder), "age_seconds": seconds}


def _run_row(run: Run, state: str) -> list[str]:
    found, weakened = _size_and_age(run), ", ".join(run.weakened)
    return [
        *(run.name, run.config.study.kind, state, f"{run.steps_done}/{run.config.steps}"),
        *(_result(run) or "-", usd(spend(run).total)),
        *(size(found["size_bytes"]), age(found["age_seconds"])),
        f"WEAKENED SANDBOX: no {weakened}" if weakened else "",
    ]


def _result(run: Run) -> str | None:
    with suppress(StoreError):
        match run.config.study.kind:
            case "train" if done := run.steps_done:
                return f"reward {number(mean(each.reward for each in run.results(done - 1)))}"
            case "teach" if best := teach_findings(run)["best"]:
                return f"score {number(best['fresh'])}"
            case "eval" if run.steps_done:
                entrants = comparison(run)["entrants"].items()
                rewards = [(own["reward"]["mean"], name) for name, own in entrants]
                if top := max((each for each in rewards if each[0] is not None), default=None):
                    return f"best {top[1]}, reward {number(top[0])}"
    return None


def _find_queues(home: Home, runs: Sequence[str]) -> Queues | None:
    """The queues' backlogs, or None with no server. Also records which of `runs` have ended.

    A run can be read without its server, so one that is out of reach is only mentioned.
    """
    try:
        return _ask_server(home, runs) if named_server() or served_at(home) else None
    except TrainsmithError as error:
        print(plain(f"The queues are not shown: {error}"), file=sys.stderr)
        return None


def _print_queues(home: Home, as_json: bool) -> int:
    queues = _ask_server(home)
    print("\n".join(map(json.dumps, queues)) if as_json else _queues_text(queues))
    return 0


def _queues_text(queues: Queues) -> str:
    rows = (
        [
            each["queue"],
            each["backlog"],
            duration(each["oldest_seconds"]) if each["backlog"] else "-",
            len(each["pollers"]) or "none",
        ]
        for each in queues
    )
    lines = [table(("queue", "backlog", "oldest", "pollers"), rows)]
    if unserved := [each["queue"] for each in queues if not each["pollers"]]:
        lines.append(
            f"No worker polls {', '.join(unserved)}. Unless one is there with every slot busy, "
            f"start one: trainsmith worker --queue {unserved[0]}"
        )
    return "\n".join(lines)


def _ask_server(home: Home, runs: Sequence[str] = ()) -> Queues:
    """Temporal's SDK is imported here, so that `status` with no server need not wait for it."""
    from temporalio.service import RPCError

    from activities.access import server_id
    from activities.endings import note_endings
    from workers.client import required_server
    from workers.connection import backlogs, connect

    async def ask(address: str) -> Queues:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                found = await backlogs(client := await connect(address))
                if runs:
                    await note_endings(client, await server_id(client), home.store, *runs)
                return [each.model_dump() for each in found]
        except (TimeoutError, RPCError):
            raise TrainsmithError(f"Temporal at {address} does not answer") from None

    return asyncio.run(ask(required_server(home)))
