"""`trainsmith allow`: what runs that are started through Temporal may use and spend."""

import json
from typing import Annotated

from typer import Option

from trainsmith.billing.budget import allowance, set_allowance
from trainsmith.errors import UsageError
from trainsmith.loop.authority import Allowed, allowed_settings, allowed_slot
from trainsmith.settings import Settings, resolve
from trainsmith.store import Store
from trainsmith.store.home import Home
from trainsmith.tasks.copies import store_copies
from trainsmith.utils.toml import flatten
from trainsmith_cli.options import ConfigArgument, Overrides, Preset, Seed, chosen_settings
from trainsmith_cli.output.text import plain, usd


def allow_command(
    config_file: ConfigArgument = None,
    cap: Annotated[
        float | None, Option(metavar="USD", help="The sum of their caps, from now on.")
    ] = None,
    revoke: Annotated[bool, Option("--revoke", help="Take the settings and the sum back.")] = False,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
) -> int:
    """Set or show what runs started through Temporal may use and spend."""
    home = Home.from_environment()
    given = flatten(chosen_settings(config_file, overrides, preset, seed, cap=cap))
    if revoke and given:
        raise UsageError("--revoke takes no settings and no cap")
    if revoke or given:
        home.folder("store")
        _store(home.store, given, revoke)
    settings, left = allowed_settings(home.store), allowance(home.store)
    print(f"Workflows' input may give out caps of {usd(left)} in all.")
    print("The runs that it creates have these settings:" if settings else "No setting is given.")
    for key, value in settings.items():
        print(plain(f"  {key} = {json.dumps(value, ensure_ascii=False)}"))
    return 0


def _store(store: Store, given: Settings, revoke: bool) -> None:
    """Store the limits. A cap alone leaves the settings as they are, and the reverse."""
    config = resolve(given)
    values, keys = flatten(config.model_dump(mode="json")), given.keys() - {"name", "budget.usd"}
    if any(key.startswith(("tinker.", "endpoint.")) and key.endswith("_price") for key in keys):
        # Prices are one model's, and another preset would bring another.
        keys.add("agent.model")
    store_copies(store, (*config.tasks.families, *config.held_out.families))
    if keys or revoke:
        settings = {key: value for key, value in values.items() if key in keys}
        allowed_slot(store).write(Allowed(settings=settings))
    if config.budget.usd or revoke:
        set_allowance(store, config.budget.usd or 0.0)
