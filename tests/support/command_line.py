"""Parses a command line without running it."""

from types import SimpleNamespace

from typer.core import TyperGroup

from trainsmith_cli.commands import top_level


def parse(words):
    """The command's full name as `command`, and its function's arguments. Raises if misused."""
    command, context, names, words = top_level(), None, [], list(words)
    while isinstance(command, TyperGroup):
        context = command.make_context("trainsmith", list(words), parent=context)
        name, command, words = command.resolve_command(context, words)
        names.append(name)
    arguments = command.make_context(name, words, parent=context).params
    return SimpleNamespace(command=" ".join(names), **arguments)
