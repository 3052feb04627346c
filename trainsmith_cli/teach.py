"""`trainsmith teach`."""

from argparse import Namespace
from pathlib import Path

from trainsmith.config import MAX_EPISODES_PER_STEP
from trainsmith.errors import UsageError
from trainsmith.export.folder import empty_target
from trainsmith.home import Home
from trainsmith.study.delivery import already_delivered, deliver_pupil
from trainsmith.tasks.copies import pin
from trainsmith_cli import studies
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    home, family, variant = Home.from_environment(), pin(arguments.family), arguments.variant
    if not 2 <= arguments.attempts <= MAX_EPISODES_PER_STEP:
        raise UsageError(f"--attempts must be 2 to {MAX_EPISODES_PER_STEP}")
    if variant < 0:
        raise UsageError("--variant counts from 0")
    words = ("teach", arguments.agent, family, f"v{variant}", arguments.attempts)
    run = studies.Study(home, arguments, [arguments.agent], words).open(
        {
            "study.kind": "teach",
            "study.variant": variant,
            "steps": 1,
            "tasks.families": [family],
            "tasks.per_step": 1,
            "tasks.group_size": arguments.attempts,
        }
    )
    folder = Path(arguments.out or run.name).expanduser().resolve()
    if not (there := already_delivered(run, folder)):
        # Before anything is paid for.
        empty_target(folder)
    if status := studies.carry_out(home, run, arguments):
        return status
    if not there:
        deliver_pupil(run, folder)
    if arguments.json:
        studies.print_json(run, folder=str(folder))
    else:
        print(plain(f"The model, its job and its scores are in {folder}"))
    return 0
