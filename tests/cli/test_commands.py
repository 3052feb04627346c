"""Help, completion and the parsing of command lines."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.support.command_line import parse
from trainsmith.loop.setup import create_or_resume
from trainsmith_cli.commands import GROUPS, command_tree
from trainsmith_cli.main import main

SLOW = {"trainsmith.config", "trainsmith.store", "temporalio", "torch"}
# Runs the command line, and then names the modules that it loaded on standard error.
LOADING = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
runpy.run_module("trainsmith_cli", run_name="__main__")
"""


def output_and_modules(*words, **variables):
    command = [sys.executable, "-c", LOADING, *words]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=True
    )
    return done.stdout, set(done.stderr.split())


def completions(line):
    """What bash is offered for the last word of the line, and the modules that took."""
    words = f"trainsmith {line}"
    offered, modules = output_and_modules(
        _TRAINSMITH_COMPLETE="complete_bash", COMP_WORDS=words, COMP_CWORD=str(words.count(" "))
    )
    return offered.split(), modules


def test_help_lists_each_command_under_its_group_and_loads_nothing_slow():
    text, modules = output_and_modules("--help")
    for title, entries in GROUPS.items():
        section = text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        assert [line.split()[0] for line in section.splitlines()] == [e.name for e in entries]
    assert not modules & (SLOW | {"pydantic", "rich"})


def test_no_command_loads_torch_to_show_its_help():
    code = (
        "import sys; from trainsmith_cli.commands import command_tree; command_tree();"
        "print(*{'torch', 'transformers', 'verifiers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_every_command_explains_each_of_its_options(home, capsys):
    for commands in command_tree().values():
        for name, command in commands.items():
            assert command.help and all(parameter.help for parameter in command.params), name
            assert main([*name.split(), "-h"]) == 0
            assert capsys.readouterr().out.startswith(f"Usage: trainsmith {name} ")


def test_a_command_name_is_completed_without_loading_anything_slow():
    offered, modules = completions("res")
    assert offered == ["rescore", "resume"]
    assert not modules & SLOW


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("status pi", ["pilot"]),
        ("episodes pilot --m", ["--min-reward", "--max-reward"]),
        ("episodes pilot --outcome in", ["invalid", "infra_failed"]),
        ("family n", ["new"]),
    ],
)
def test_options_values_and_run_names_are_completed(home, line, expected):
    for name in ("pilot", "other"):
        create_or_resume(home.store, {}, name)
    assert completions(line)[0] == expected


def test_options_may_repeat_take_two_values_and_stand_anywhere():
    words = "train --set=a=1 --like pilot s000-g00-e00 job --set b=[2] --seed -3"
    found = parse(shlex.split(words))
    assert (found.folder, tuple(found.episode), found.seed) == (
        "job",
        ("pilot", "s000-g00-e00"),
        -3,
    )
    assert list(found.overrides) == ["a=1", "b=[2]"]
    assert list(parse(["eval", "a", "--tasks=2", "b@best"]).agents) == ["a", "b@best"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("stauts", "Did you mean 'status'"),
        ("[bold]x[/y]", "No such command '[bold]x[/y]'"),
        ("run --step 3", "No such option: --step"),
        ("run --steps many", "--steps"),
        ("show pilot", "Missing argument 'ID'"),
        ("worker", "Missing option '--queue'"),
        ("worker --queue=gpu", "'gpu' is not one of trainsmith, agent"),
        ("episodes pilot --json --csv", "--json or --csv, not both"),
    ],
)
def test_a_misused_command_exits_2_with_a_few_plain_lines(home, capsys, line, named):
    assert main(line.split()) == 2
    printed = capsys.readouterr()
    assert named in printed.err and not printed.out
    assert printed.err.isascii() and len(printed.err.splitlines()) <= 4


def test_no_command_exits_2_and_lists_the_commands(capsys):
    assert main([]) == 2
    assert "Look at results:" in capsys.readouterr().err


def test_a_bug_is_a_plain_traceback_that_shows_no_variable(home):
    code = (
        "import os, sys; from trainsmith_cli import main\n"
        "from trainsmith_cli.results import status\n"
        "def broken(store, key=os.environ['KEY']): raise ValueError('a bug')\n"
        "status.run_names = broken; sys.exit(main.main(['status']))"
    )
    variables = os.environ | {"KEY": "dummy-key"}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
    assert done.returncode == 1
    assert done.stderr.endswith(b"ValueError: a bug\n") and b"dummy-key" not in done.stderr
