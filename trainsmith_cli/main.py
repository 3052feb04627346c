"""Runs a command, and turns its errors into words. Its module loads only when it is chosen."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from trainsmith.errors import TrainsmithError, UsageError
from trainsmith_cli.parser import build_parser as build_parser
from trainsmith_cli.text import plain

PAUSED, INTERRUPTED = 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A user's questions may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = import_module(f"trainsmith_cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, `head` for one, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (TrainsmithError, OSError) as error:
        print(f"trainsmith: {plain(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Exception as error:
        from trainsmith.tasks.loading import blame

        if not (place := blame(error)):
            raise
        print(f"trainsmith: {plain(place)}", file=sys.stderr)
        return 2
