"""`trainsmith run`: train an agent."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from trainsmith.config import run_and_checkpoint
from trainsmith.errors import UsageError
from trainsmith.loop.setup import create_or_resume, run_name
from trainsmith.runs.run import Run, record_slot
from trainsmith.settings import Settings, differences
from trainsmith.store.home import Home
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.processes import starting_up
from trainsmith_cli.launch.driver import as_run_name, follow_run, is_finished
from trainsmith_cli.launch.report_watcher import report_path
from trainsmith_cli.launch.serving import head_start
from trainsmith_cli.main import INTERRUPTED, PAUSED
from trainsmith_cli.options import (
    Cap,
    ConfigArgument,
    NoWorkers,
    Overrides,
    Preset,
    Seed,
    Steps,
    chosen_settings,
    complete_run_name,
)
from trainsmith_cli.output.status import status_text
from trainsmith_cli.output.summary import run_summary
from trainsmith_cli.output.text import plain
from workers.claims import refuse_if_claimed


def run_command(
    config_file: ConfigArgument = None,
    name: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Default: the config file's name, or else the preset's.",
            autocompletion=complete_run_name,
        ),
    ] = None,
    steps: Steps = None,
    source: Annotated[
        str | None,
        Option(
            "--from",
            metavar="RUN[@CHECKPOINT]",
            help="Start from an earlier run's agent: its head, or @best, or @N after N steps.",
            autocompletion=complete_run_name,
        ),
    ] = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cap: Cap = None,
    no_workers: NoWorkers = False,
) -> int:
    """Start a run, or resume the one of that name, with live progress."""
    settings = chosen_settings(
        config_file, overrides, preset, seed, name=name, steps=steps, cap=cap
    )
    if source is not None:
        try:
            settings["start.run"], settings["start.checkpoint"] = run_and_checkpoint(source)
        except ValueError as error:
            raise UsageError(f"--from: {error}, not {source[:140]!r}") from None
    chosen = settings.get("name") or _default_name(config_file, settings)
    with head_start(Home.from_environment(), no_workers) as fork_server:
        return train_agent(run_name({}, chosen), settings, no_workers, fork_server)


def train_agent(
    name: str, settings: Settings, no_workers: bool, fork_server: ForkServer | None = None
) -> int:
    """Create or resume a run, follow it to its end, and return the exit status."""
    home = Home.from_environment()
    home.folder("store")
    before = record_slot(home.store, name).find()
    if before:
        refuse_if_claimed(Run(home.store, name), home)
    # Checking a data task imports transformers.
    with starting_up():
        run = create_or_resume(home.store, settings, name)
    for key, (old, new) in differences(before.config, run.config).items() if before else ():
        print(plain(f"Changed: {key} was {old!r}, and is now {new!r}."))
    if is_finished(run):
        more, seconds = run.config.steps + 1, None
        hint = f" Extend it with --steps {more} or more, or start another with --name."
        print(f"{name} was finished before.{'' if run.config.study.kind == 'teach' else hint}")
    else:
        began = time.monotonic()
        if not follow_run(home, run, no_workers, fork_server):
            return INTERRUPTED
        run, seconds = Run(home.store, name), time.monotonic() - began
    if run.config.study.kind == "train":
        print(f"\n{run_summary(run, home, report_path(home, run), seconds, no_workers)}")
    else:
        print(f"\n{status_text(run, home)}")
    return PAUSED if run.state == "paused" else 0


def _default_name(config: str | None, settings: dict[str, object]) -> str:
    """Not random, so that the same command resumes the same run."""
    return as_run_name(Path(config).stem if config else str(settings.get("preset", "nano")))
