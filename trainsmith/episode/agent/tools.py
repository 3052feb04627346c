"""The agent's six tools, and how one reply is applied to its workspace."""

import re
from collections.abc import Callable, Mapping

from trainsmith.episode.agent.workspace import Workspace
from trainsmith.models.chat import Message
from trainsmith.models.tool_calls import MalformedCall, Reply, ToolCall
from trainsmith.tasks.tools import ToolSpec

SUBMIT, BASELINES = "submit_job", "get_baseline_scores"
TOOLS = {
    tool.name: tool
    for tool in (
        ToolSpec(
            "read_file",
            "Return the text of a file in the workspace, or one page of it.",
            {"path": str, "page": int | None},
        ),
        ToolSpec("write_file", "Create or replace a file.", {"path": str, "content": str}),
        ToolSpec(
            "edit_file",
            "Replace `old`, which must appear exactly once in the file, with `new`.",
            {"path": str, "old": str, "new": str},
        ),
        ToolSpec("list_files", "List the files in the workspace.", {}),
        ToolSpec(BASELINES, "Return each base model's untrained score.", {}),
        ToolSpec(SUBMIT, "Check the job and, if it is valid, train it. Uses one attempt.", {}),
    )
}
SCHEMAS = [tool.schema() for tool in TOOLS.values()]
_PLAIN_NAME = re.compile(r"(?!www\.)[A-Za-z0-9][A-Za-z0-9_/-]{0,39}\.[a-z]{2,5}")
_MOST_CALLS_NAMED = 4
_CUT_OFF = "the reply was cut off at its token limit; write less in one turn"


def apply_reply(
    reply: Reply, cut_off: bool, workspace: Workspace, baselines: Mapping[str, float]
) -> tuple[list[Message], bool]:
    """Run a reply's tool calls. Return their answers, and whether it submitted the job.

    A submission gets no answer here, since the probe gives that.
    """
    answers: list[Message] = []
    for number, attempt in enumerate(reply.attempts, start=1):
        last = number == len(reply.attempts)
        if last and attempt == ToolCall(SUBMIT, {}):
            return answers, True
        try:
            if last and cut_off and isinstance(attempt, MalformedCall):
                raise ValueError(_CUT_OFF)
            answer = _run(attempt, workspace, baselines)
        except ValueError as error:
            answer = f"Error: {error}."
        answers.append({"role": "tool", "content": answer})
    if not answers:
        nudge = f"No tool was called. Use a tool, and call {SUBMIT} when the job is ready."
        answers.append({"role": "user", "content": f"Error: {_CUT_OFF}." if cut_off else nudge})
    return answers, False


def calls_line(reply: Reply) -> str:
    """Sum up a reply's calls in one line for Temporal's web UI.

    The UI reads it as Markdown, so only a plain file name is quoted.
    """

    def words(call: ToolCall | MalformedCall) -> str:
        if isinstance(call, MalformedCall) or call.name not in TOOLS:
            return "a bad call"
        path = str(call.arguments.get("path"))
        return f"{call.name} {path}" if _PLAIN_NAME.fullmatch(path) else call.name

    more = len(reply.attempts) - _MOST_CALLS_NAMED
    named = ", ".join(map(words, reply.attempts[:_MOST_CALLS_NAMED])) or "no call"
    return f"{named} and {more} more" if more > 0 else named


def _run(
    call: ToolCall | MalformedCall, workspace: Workspace, baselines: Mapping[str, float]
) -> str:
    if isinstance(call, MalformedCall):
        raise ValueError(f"{call.reason}; write {call.shape}")
    if call.name not in TOOLS:
        raise ValueError(f"there is no tool {call.name[:40]!r}; the tools are {', '.join(TOOLS)}")
    if complaint := TOOLS[call.name].complaint(call.arguments):
        raise ValueError(complaint)
    if call.name == SUBMIT:
        raise ValueError(f"{SUBMIT} must be the last call of a turn; nothing was submitted")
    if call.name == BASELINES:
        return "\n".join(f"{model}: {score:.2f}" for model, score in baselines.items())
    method: Callable[..., str] = getattr(workspace, call.name)
    return method(**call.arguments)
