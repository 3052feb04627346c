"""Gathers settings from a command's file and flags."""

from argparse import Namespace

from trainsmith.config import RunConfig
from trainsmith.config_loading import Settings, read_settings, resolve
from trainsmith.errors import UsageError
from trainsmith.tasks import Task, load_family


def chosen_settings(arguments: Namespace) -> Settings:
    flags = {key: getattr(arguments, key, None) for key in ("preset", "name", "steps", "seed")}
    given = {key: value for key, value in flags.items() if value is not None}
    return read_settings(arguments.config, arguments.set) | given


def chosen_config(arguments: Namespace) -> RunConfig:
    return resolve(chosen_settings(arguments))


def chosen_task(arguments: Namespace, config: RunConfig) -> Task:
    if arguments.variant < 0:
        raise UsageError("--variant counts from 0")
    return load_family(arguments.family).task(arguments.variant, config.tasks.level)
