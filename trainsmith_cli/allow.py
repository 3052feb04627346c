"""`trainsmith allow`."""

import json
from argparse import Namespace

from trainsmith.billing.budget import allowance, set_allowance
from trainsmith.errors import UsageError
from trainsmith.loop.authority import Allowed, allowed_settings, allowed_slot
from trainsmith.settings import Settings, resolve
from trainsmith.store import Store
from trainsmith.store.home import Home
from trainsmith.tasks.copies import store_copies
from trainsmith.utils.toml import flatten
from trainsmith_cli.settings import chosen_settings
from trainsmith_cli.text import plain, usd


def main(arguments: Namespace) -> int:
    home, given = Home.from_environment(), flatten(chosen_settings(arguments))
    if arguments.revoke and given:
        raise UsageError("--revoke takes no settings and no cap")
    if arguments.revoke or given:
        home.folder("store")
        _store(home.store, given, arguments.revoke)
    settings, left = allowed_settings(home.store), allowance(home.store)
    print(f"Workflows' input may give out caps of {usd(left)} in all.")
    print("The runs that it creates have these settings:" if settings else "No setting is given.")
    for key, value in settings.items():
        print(plain(f"  {key} = {json.dumps(value, ensure_ascii=False)}"))
    return 0


def _store(store: Store, given: Settings, revoke: bool) -> None:
    """A cap alone leaves the settings as they are, and settings alone the amount."""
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
