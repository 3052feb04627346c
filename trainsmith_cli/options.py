"""The options that several commands share, and the settings, task or run that they name."""

import os
import sys
from typing import Annotated, Any, get_args

from typer import Argument, BadParameter, Option

from trainsmith.config import RunConfig
from trainsmith.errors import UsageError
from trainsmith.runs.run import Run, open_run, run_names
from trainsmith.settings import Settings, read_settings
from trainsmith.store.home import STORE_VARIABLE, Home
from trainsmith.tasks import Task
from trainsmith.tasks.copies import look_in
from trainsmith.tasks.loading import make_task


def complete_run_name() -> list[str]:
    """The names that Tab offers. A bucket is not asked, since that is slow and billed."""
    return [] if os.environ.get(STORE_VARIABLE) else run_names(Home.from_environment().store)


FAMILY_HELP = "A name such as calc_chain, or a .py or .toml file of your own."
_CONFIG_HELP = "A TOML file of a run's settings."

RunName = Annotated[
    str, Argument(metavar="NAME", help="The run's name.", autocompletion=complete_run_name)
]
EpisodeId = Annotated[str, Argument(metavar="ID", help="An episode, such as s000-g00-e00.")]
JobFolder = Annotated[
    str, Argument(metavar="JOB", help="A folder with config.toml and the files that it needs.")
]
Revision = Annotated[
    int, Option(metavar="N", help="Which rerun of the episode; 0 is the original.")
]

ConfigArgument = Annotated[str | None, Argument(metavar="CONFIG", help=_CONFIG_HELP)]
ConfigOption = Annotated[str | None, Option("--config", metavar="CONFIG", help=_CONFIG_HELP)]
Preset = Annotated[str | None, Option(metavar="NAME", help="nano (the default), smol or cloud.")]
Seed = Annotated[int | None, Option(metavar="N", help="Default: random.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; repeat for more.")
]
Steps = Annotated[
    int | None, Option(metavar="N", help="The run's steps in all; raise it to extend a run.")
]
Cap = Annotated[float | None, Option(metavar="USD", help="The most that it may spend.")]

Family = Annotated[str, Option("--family", metavar="FAMILY", help=FAMILY_HELP)]
OptionalFamily = Annotated[str | None, Option("--family", metavar="FAMILY", help=FAMILY_HELP)]
Variant = Annotated[int, Option(metavar="N", help="Which of the family's tasks.")]
StudyName = Annotated[
    str | None, Option("--name", metavar="NAME", help="The same name again resumes it.")
]
NoWorkers = Annotated[
    bool, Option("--no-workers", help="Start no workers, as they are running elsewhere.")
]

JsonObject = Annotated[bool, Option("--json", help="Print one JSON object.")]
JsonLines = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV, with one row for each episode.")]


def choices_option(flag: str, literal: object, purpose: str) -> Any:
    """An option that can be repeated, and takes the values of a `Literal` type.

    Typer checks a single `Literal` itself, but not a list of them.
    """
    choices = get_args(literal)
    listed = ", ".join(choices)

    def check(values: list[str] | None) -> list[str] | None:
        for value in set(values or ()) - set(choices):
            raise BadParameter(f"{value[:40]!r} is not one of {listed}.")
        return values

    return Option(
        flag,
        metavar=flag.removeprefix("--").upper(),
        help=f"{purpose} One of {listed}; repeat for more.",
        callback=check,
        autocompletion=lambda: choices,
    )


def chosen_settings(
    config_file: str | None,
    overrides: list[str] | None,
    preset: str | None = None,
    seed: int | None = None,
    *,
    name: str | None = None,
    steps: int | None = None,
    cap: float | None = None,
) -> Settings:
    """Merge a command's settings. `--set` overrides the file, and the other options both."""
    look_in(Home.from_environment().store)
    options = {"preset": preset, "name": name, "steps": steps, "seed": seed, "budget.usd": cap}
    given = {key: value for key, value in options.items() if value is not None}
    return read_settings(config_file, overrides or []) | given


def chosen_task(family: str, variant: int, config: RunConfig) -> Task:
    """Make the task that `--family` and `--variant` name."""
    if variant < 0:
        raise UsageError("--variant counts from 0")
    return make_task(family, variant, config.tasks.level)


def shown_run(name: str) -> Run:
    """Open a run to show its results, and warn if its sandbox was weakened.

    The warning goes to standard error, so that JSON and CSV stay whole.
    """
    run = open_run(name)
    if warning := run.sandbox_warning:
        print(warning, file=sys.stderr)
    return run


def check_one_format(as_json: bool, as_csv: bool) -> None:
    """Refuse `--json` together with `--csv`."""
    if as_json and as_csv:
        raise UsageError("give --json or --csv, not both")
