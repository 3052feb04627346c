"""Gathers settings from a command's file and flags."""

from argparse import Namespace

from trainsmith.config import CheckpointName, RunConfig, checkpoint_name, run_and_checkpoint
from trainsmith.errors import UsageError
from trainsmith.settings import Settings, read_settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks import Task
from trainsmith.tasks.copies import look_in
from trainsmith.tasks.loading import make_task


def chosen_settings(arguments: Namespace) -> Settings:
    look_in(Home.from_environment().store)
    flags = {key: getattr(arguments, key, None) for key in ("preset", "name", "steps", "seed")}
    flags["budget.usd"] = getattr(arguments, "cap", None)
    given = {key: value for key, value in flags.items() if value is not None}
    if (source := getattr(arguments, "source", None)) is not None:
        try:
            given["start.run"], given["start.checkpoint"] = run_and_checkpoint(source)
        except ValueError as error:
            raise UsageError(f"--from: {error}, not {source[:140]!r}") from None
    return read_settings(arguments.config, arguments.set) | given


def chosen_checkpoint(flag: str, text: str) -> CheckpointName:
    try:
        return checkpoint_name(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}, not {text[:40]!r}") from None


def chosen_config(arguments: Namespace) -> RunConfig:
    return resolve(chosen_settings(arguments))


def chosen_task(arguments: Namespace, config: RunConfig) -> Task:
    if arguments.variant < 0:
        raise UsageError("--variant counts from 0")
    return make_task(arguments.family, arguments.variant, config.tasks.level)
