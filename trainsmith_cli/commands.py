"""The list of commands, grouped as `--help` shows them.

Each group is a folder here. The command NAME is the function `NAME_command` in the module that the
list gives, and its options are that function's parameters. A module is imported only once its
command is chosen, which keeps `--help` quick.
"""

from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

import typer
from typer._click import Command, Context, HelpFormatter
from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.main import get_command, get_group
from typing_extensions import override


class Entry(NamedTuple):
    """A command's line in `--help`, and the module that defines it."""

    name: str
    module: str
    summary: str


GROUPS = {
    "Teach a small model a task": [
        Entry("family", "teach.family", "Make, check or list task families."),
        Entry("baseline", "teach.baseline", "Score the untrained base models."),
        Entry("teach", "teach.teach", "Train a small model on a task, and keep it."),
        Entry("mcp", "mcp.command", "Let your own coding agent teach a model, through MCP."),
    ],
    "Train an agent": [
        Entry("run", "agent.run", "Start a run, or go on with the one of that name."),
        Entry("eval", "agent.eval", "Compare agents and fixed jobs on the same tasks."),
        Entry("checkpoints", "agent.checkpoints", "List a run's checkpoints."),
        Entry("export", "agent.checkpoints", "Write the agent's adapter to a folder."),
    ],
    "Look at results": [
        Entry("status", "results.status", "Show a run's state and results, or list the runs."),
        Entry("report", "results.report", "Write a run's charts and episodes as one HTML file."),
        Entry("episodes", "results.episodes", "List a run's finished episodes."),
        Entry("show", "results.show", "Show one episode's transcript, job and reward."),
        Entry("rescore", "results.rescore", "Show a run under other reward constants."),
    ],
    "Steer a run": [
        Entry("pause", "steer.stop", "Stop a run once the work under way is finished."),
        Entry("cancel", "steer.stop", "Stop a run at once."),
        Entry("resume", "steer.resume", "Go on with a run that is paused or stopped."),
        Entry("retry", "steer.resume", "Rerun a failed episode from where it failed."),
        Entry("delete", "steer.stop", "End a run and remove it."),
    ],
    "Write a training job by hand": [
        Entry("task", "jobs.task", "Print a task as the agent sees it, or write a job for it."),
        Entry("check", "jobs.check", "Check that a job is valid."),
        Entry("train", "jobs.train", "Check, train and score one job."),
        Entry("render", "jobs.check", "Print a job's whole prime-rl config."),
    ],
    "Use the cloud": [
        Entry("plan", "cloud.plan", "Forecast a run's cost and time."),
        Entry("doctor", "cloud.doctor", "Check that a run's settings and keys work here."),
        Entry("pods", "cloud.pods", "List or delete the rented pods."),
    ],
    "Operate the server and the workers": [
        Entry("up", "operate.up", "Start the server and the workers, with no run."),
        Entry("worker", "operate.worker", "Start a worker for one or more queues."),
        Entry("runner", "operate.runner", "Train jobs on this machine, for a pool elsewhere."),
        Entry("allow", "operate.allow", "Limit the runs that are started through Temporal."),
        Entry("replay", "operate.replay", "Replay a workflow's history on today's code."),
    ],
}
_ENTRIES = {entry.name: entry for entries in GROUPS.values() for entry in entries}


class LazyGroup(TyperGroup):
    """The top-level command. It lists placeholders, and loads the command that is chosen."""

    @override
    def resolve_command(
        self, ctx: Context, args: list[str]
    ) -> tuple[str | None, Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, load_command(name) if name else None, rest

    @override
    def format_commands(self, ctx: Context, formatter: HelpFormatter) -> None:
        width = max(map(len, _ENTRIES))
        for title, entries in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(each.name.ljust(width), each.summary) for each in entries])


class _StrictCommand(TyperCommand):
    """Refuses `--out --json`, where typer would take the second option as the first one's value."""

    @override
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        options = (each for each in self.get_params(ctx) if isinstance(each, TyperOption))
        takes_value = {name: not each.is_flag for each in options for name in each.opts}
        for word, following in pairwise(args):
            if takes_value.get(word) and following.partition("=")[0] in takes_value:
                ctx.fail(f"Option '{word}' requires an argument.")
        return super().parse_args(ctx, args)


def top_level(kind: type[LazyGroup] = LazyGroup) -> Command:
    """Build the `trainsmith` command, with no command's module imported yet."""
    app = typer.Typer(
        name="trainsmith",
        cls=kind,
        help="Train an agent that trains models.",
        epilog="`trainsmith COMMAND --help` explains a command. State lives in $TRAINSMITH_HOME "
        "(default ./.trainsmith).",
        no_args_is_help=True,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
        rich_markup_mode=None,
    )
    for entry in _ENTRIES.values():
        app.command(entry.name, help=entry.summary)(lambda: None)
    return get_command(app)


def load_command(name: str) -> Command:
    """Import one command, with its options and any subcommands."""
    found = getattr(import_module(f"trainsmith_cli.{_ENTRIES[name].module}"), f"{name}_command")
    app = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        for each in found.registered_commands:
            each.cls = _StrictCommand
        app.add_typer(found, name=name)
    else:
        app.command(name, cls=_StrictCommand)(found)
    return get_group(app).commands[name]


def command_tree() -> dict[str, dict[str, Command]]:
    """Every command by its group's title and its full name, such as `family new`."""
    tree: dict[str, dict[str, Command]] = {title: {} for title in GROUPS}
    for title, entries in GROUPS.items():
        for name, _, _ in entries:
            if isinstance(command := load_command(name), TyperGroup):
                tree[title] |= {f"{name} {own}": each for own, each in command.commands.items()}
            else:
                tree[title][name] = command
    return tree
