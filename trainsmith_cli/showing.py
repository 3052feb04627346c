"""Opens a run for a command that shows its results."""

import sys

from trainsmith.runs.run import Run, open_run


def shown_run(name: str) -> Run:
    """The warning goes to standard error, so that JSON and CSV stay whole."""
    run = open_run(name)
    if warning := run.sandbox_warning:
        print(warning, file=sys.stderr)
    return run
