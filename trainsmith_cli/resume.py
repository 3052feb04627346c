"""`trainsmith resume`."""

from argparse import Namespace

from trainsmith.runs.run import open_run
from trainsmith_cli import run


def main(arguments: Namespace) -> int:
    """As `run`, but a mistyped name starts nothing."""
    open_run(arguments.name)
    arguments.config = None
    return run.main(arguments)
