"""`trainsmith replay`: replay a workflow's history on today's code."""

import asyncio
import re
from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import ParseError
from temporalio.client import WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner
from typer import Argument, Option

from trainsmith.errors import UsageError
from trainsmith.runs.messages import WORKFLOW_VERSION, episode_workflow_id
from trainsmith.runs.reruns import execution_of, version
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.text_files import decode_text
from trainsmith.utils.words import count
from trainsmith_cli.options import Revision, complete_run_name
from trainsmith_cli.output.text import plain
from workers.client import reach_server
from workers.connection import runtime
from workers.upgrade import RELEASES, version_of
from workers.workflow_setup import replayer

# Temporal's own limit is 50 MB, before it is written as JSON.
_MAX_FILE_BYTES = 200_000_000


def replay_command(
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="The run's name.", autocompletion=complete_run_name),
    ] = None,
    part: Annotated[
        str | None,
        Argument(metavar="ID", help="An episode such as s000-g00-e00, or a step such as s000."),
    ] = None,
    revision: Revision = 0,
    file: Annotated[
        str | None,
        Option(
            "--file", metavar="FILE", help="A history in JSON, as Temporal's web UI downloads it."
        ),
    ] = None,
) -> int:
    """Replay a history on today's code. Exits 1 if it does not fit."""
    if (file is None) == (name is None):
        raise UsageError("give a run's NAME and an ID, or else --file")
    home = Home.from_environment()
    configure_logs(home.log("commands"))
    if name is not None:
        history = asyncio.run(_recorded(home, Run(home.store, name), part, revision))
    elif file is not None:
        history = _from_file(Path(file).expanduser())
    return asyncio.run(_replay(history))


async def _replay(history: WorkflowHistory) -> int:
    subject = f"The {count(len(history.events), 'event')} of {history.workflow_id}"
    if (needed := version_of(history)) != WORKFLOW_VERSION:
        print(
            plain(
                f"{subject} are of workflow version {needed}, and this release has version "
                f"{WORKFLOW_VERSION}. Replay them with {RELEASES.get(needed, 'a later release')}."
            )
        )
        return 1
    # On this thread, with no sandbox and no timeout, so that a breakpoint works.
    debugger = replayer(
        workflow_runner=UnsandboxedWorkflowRunner(), debug_mode=True, runtime=runtime(None)
    )
    failure = (
        await debugger.replay_workflow(history, raise_on_replay_failure=False)
    ).replay_failure
    if failure:
        print(plain(f"{subject} do NOT fit today's code: {failure}"))
        return 1
    print(plain(f"{subject} replay on today's code. No activity was run."))
    if cause := history.events[-1].workflow_execution_failed_event_attributes.failure.message:
        print(plain(f"The workflow failed: {cause}"))
    return 0


async def _recorded(home: Home, run: Run, part: str | None, revision: int) -> WorkflowHistory:
    execution = None
    if part is None or re.fullmatch(r"s\d{3,6}", part):
        workflow_id = f"{run.name}/{part}" if part else run.name
    else:
        execution = execution_of(run, episode := version(run, part, revision))
        workflow_id = episode_workflow_id(run.name, episode.assignment.id)
        if archived := run.store.get(episode.history_key):
            return _parsed(workflow_id, archived, run.store.url(episode.history_key))
    async with reach_server(home) as server:
        try:
            handle = server.client.get_workflow_handle(workflow_id, run_id=execution)
            return await handle.fetch_history()
        except RPCError as error:
            raise UsageError(f"the server has no history of {workflow_id}: {error}") from None


def _from_file(path: Path) -> WorkflowHistory:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, too large for a history")
        return _parsed(path.name, path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _parsed(name: str, data: bytes, place: str) -> WorkflowHistory:
    try:
        history = WorkflowHistory.from_json(name, decode_text(data))
        started = history.events[0].workflow_execution_started_event_attributes
        if not started.workflow_type.name:
            raise ValueError("it does not begin with the start of a workflow")
    except (
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        RecursionError,
        ParseError,
    ) as error:
        raise UsageError(f"{place} is not a workflow's history in JSON: {error!s:.200}") from None
    return WorkflowHistory(started.workflow_id or name, history.events)
