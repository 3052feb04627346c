"""The entry point: runs a command, and turns its errors into a message and an exit status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import typer
from typer._click import ClickException, Context
from typing_extensions import override

from trainsmith.errors import TrainsmithError, UsageError
from trainsmith_cli.commands import LazyGroup, top_level
from trainsmith_cli.output.text import plain

PAUSED, INTERRUPTED = 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's own, and return its exit status."""
    if argv is None:
        # Python's last search for garbage takes a quarter of a short command's time.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A user's questions may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = top_level(_Program).main(argv, "trainsmith", standalone_mode=False)
    except ClickException as error:
        error.show()
        return error.exit_code
    return status


class _Program(LazyGroup):
    """Handles a command's errors before typer can, which would exit 1 on a closed pipe."""

    @override
    def invoke(self, ctx: Context) -> int:
        try:
            status: int = super().invoke(ctx)
            sys.stdout.flush()
            return status
        except (ClickException, typer.Exit):
            raise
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

            # A fault in the user's own family is theirs to fix; any other is our bug.
            if not (place := blame(error)):
                raise
            print(f"trainsmith: {plain(place)}", file=sys.stderr)
            return 2
