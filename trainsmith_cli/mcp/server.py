"""The MCP server: the agent's six tools, and three with which a client starts, waits and stops."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from io import TextIOWrapper
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from trainsmith.episode.agent.tools import TOOLS
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.models.tool_calls import ToolCall
from trainsmith.tasks.tools import ToolSpec
from trainsmith_cli.mcp.opening import Terms, open_study
from trainsmith_cli.mcp.session import Session

Report = Callable[[float, str], Awaitable[None]]

# Several clients give up on a call after 60 s, whatever progress it reports.
CALL_SECONDS, _GRACE_SECONDS, _LONGEST_WAIT = 45, 5, 3600
_REPORT_SECONDS, _FIRST_PAUSE, _LONGEST_PAUSE = 5, 0.02, 1
_READING = "The task is being read"
_INSTRUCTIONS = (
    "trainsmith trains a small language model on a task, with training jobs that you write. Call "
    "start_episode, read INSTRUCTIONS.md with read_file, edit the job and call submit_job. Each "
    "trained job's results come back to you, and you may improve on it. Call finish to have the "
    "best model written to a folder; after the last round that happens by itself. Each call but "
    "wait is one turn. The job's files exist only through these tools. Do not open the user's data "
    "in another way: part of it is held back to score the model, and must stay unseen."
)
_START = ToolSpec(
    "start_episode",
    "Start to teach a small model a task, and return the task. The same arguments again attach to "
    "the same episode. `task` is a file of examples (CSV, JSON Lines, a spreadsheet and the like), "
    "a family's .toml file, or an installed family's name. A file of examples needs a "
    "`description` of what to learn, and may have a `test` file for the final score; name its "
    "columns only if an error asks for them. `out` is a new folder for the model.",
    {
        "task": str | None,
        "description": str | None,
        "test": str | None,
        "question_column": list[str] | None,
        "answer_column": str | None,
        "out": str | None,
    },
)
_START_FIXED = ToolSpec(
    _START.name,
    "Start to teach a small model this server's task, and return the task. The same arguments "
    "again attach to the same episode. `out` is a new folder for the model.",
    {"out": str | None},
)
_WAIT = ToolSpec(
    "wait",
    "Wait for the answer to the last call, such as a job's results, or have it repeated. It "
    f"returns within {CALL_SECONDS} s; give more `seconds`, up to {_LONGEST_WAIT}, only if your "
    "calls may last longer.",
    {"seconds": int | None},
)
_FINISH = ToolSpec(
    "finish",
    "End the episode. The model that is best on dev takes the final eval, and goes to the folder.",
    {},
)


class Tools:
    """Answers one client's calls, in the order in which they come."""

    def __init__(self, terms: Terms) -> None:
        own = _START_FIXED if terms.family else _START, _WAIT, _FINISH
        self.specs = {spec.name: spec for spec in own} | TOOLS
        self._terms, self._one_at_a_time = terms, asyncio.Lock()
        self._opening: asyncio.Task[None] | None = None
        self._session: Session | None = None

    async def call(self, name: str, arguments: Mapping[str, Any], report: Report) -> str:
        """Do what a call asks, and return its answer, or before long what is being waited for."""
        if name not in self.specs:
            raise UsageError(f"there is no tool {name[:40]!r}")
        if complaint := self.specs[name].complaint(arguments):
            raise UsageError(complaint)
        asked = arguments.get("seconds") or CALL_SECONDS
        deadline = time.monotonic() + min(max(asked, 1), _LONGEST_WAIT)
        work = asyncio.create_task(self._answer(name, dict(arguments), deadline, report))
        # A store that hangs must not hold the call. The work goes on, and `wait` has its answer.
        try:
            await asyncio.wait([work], timeout=deadline + _GRACE_SECONDS - time.monotonic())
        except asyncio.CancelledError:
            work.cancel()
            raise
        return work.result() if work.done() else "The store is slow to answer. Call wait."

    async def _answer(
        self, name: str, arguments: dict[str, Any], deadline: float, report: Report
    ) -> str:
        try:
            await asyncio.wait_for(self._one_at_a_time.acquire(), deadline - time.monotonic())
        except TimeoutError:
            raise UsageError("an earlier call is under way, so this one did nothing") from None
        try:
            await self._act(name, arguments)
            return await self._wait(deadline, report)
        finally:
            self._one_at_a_time.release()

    async def _act(self, name: str, arguments: dict[str, Any]) -> None:
        if self._opening and name != _WAIT.name:
            raise UsageError("an episode is being opened, so this call did nothing; call wait")
        if name == _START.name:
            # In the background, since reading a large file may take longer than a call may.
            self._opening = asyncio.create_task(asyncio.to_thread(self._open, arguments))
        elif not (self._session or self._opening):
            raise UsageError(f"no episode is attached; call {_START.name}")
        elif self._session and name != _WAIT.name:
            call = None if name == _FINISH.name else ToolCall(name, arguments)
            await asyncio.to_thread(self._session.send, call)

    def _open(self, arguments: dict[str, Any]) -> None:
        """A request that is refused leaves the client with the episode that it had."""
        run, folder = open_study(self._terms, arguments)
        if old := self._session:
            self._session = None
            old.close()
        self._session = Session(self._terms.home, run, folder)

    async def _wait(self, deadline: float, report: Report) -> str:
        began = reported = time.monotonic()
        pause = _FIRST_PAUSE
        while True:
            if (opening := self._opening) and opening.done():
                self._opening = None
                opening.result()
            session = None if self._opening else self._session
            if session and (answer := await session.look()) is not None:
                return answer
            if (now := time.monotonic()) >= min(deadline, reported + _REPORT_SECONDS):
                doing = await asyncio.to_thread(session.doing) if session else _READING
                if now >= deadline:
                    return f"{doing}. Call wait."
                await report((reported := now) - began, doing)
            await asyncio.sleep(pause := min(1.3 * pause, _LONGEST_PAUSE))


def make_server(terms: Terms) -> Server[Any, Any]:
    """Build the server, with its tools."""
    tools = Tools(terms)
    server: Server[Any, Any] = Server("trainsmith", version("trainsmith"), _INSTRUCTIONS)

    async def list_tools() -> list[types.Tool]:
        return [
            types.Tool(
                name=name, description=spec.description, inputSchema=spec.schema()["parameters"]
            )
            for name, spec in tools.specs.items()
        ]

    async def report(seconds: float, doing: str) -> None:
        context = server.request_context
        if context.meta and (token := context.meta.progressToken) is not None:
            await context.session.send_progress_notification(token, seconds, message=doing)

    async def call_tool(name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            text = await tools.call(name, arguments, report)
        except (TrainsmithError, OSError) as error:
            text = f"Error: {error}"
        # Half of a surrogate pair, as a job's error may have, would end the whole connection.
        content = types.TextContent(type="text", text=text.encode(errors="replace").decode())
        return types.CallToolResult(content=[content], isError=text.startswith("Error: "))

    server.list_tools()(list_tools)  # type: ignore[no-untyped-call]
    server.call_tool(validate_input=False)(call_tool)
    return server


async def serve(terms: Terms) -> None:
    """Serve one client on standard input and output, until it closes them."""
    server = make_server(terms)
    incoming = TextIOWrapper(os.fdopen(os.dup(0), "rb"), "utf-8", errors="replace")
    outgoing = TextIOWrapper(os.fdopen(os.dup(1), "wb"), "utf-8")
    # Nothing else may use them: a library that prints, or a child that reads, would garble them.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    async with stdio_server(anyio.wrap_file(incoming), anyio.wrap_file(outgoing)) as (read, write):
        await server.run(read, write, server.create_initialization_options())
