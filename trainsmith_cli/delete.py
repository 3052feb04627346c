"""`trainsmith delete`."""

import json
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict

from trainsmith.billing.spend import spend
from trainsmith.errors import StoreError
from trainsmith.loop.deleting import remove_run
from trainsmith.store.home import Home
from trainsmith_cli.steering import find_run, is_readable, stop_run
from trainsmith_cli.text import plain, size


def main(arguments: Namespace) -> int:
    home, name = Home.from_environment(), arguments.name
    run = find_run(home, name)
    if sys.stdin.isatty() and not arguments.yes:
        print(f"Delete {name}, with its episodes and checkpoints? [y/N] ", end="", file=sys.stderr)
        if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
            return 1
    stop_run(
        home,
        name,
        run if run and is_readable(run) else None,
        "cancelled",
        wait=True,
        revisions_too=True,
    )
    spent = None
    with suppress(StoreError):
        spent = spend(run).total if run else None
    removal = remove_run(home, name, run)
    if arguments.json:
        print(json.dumps({"name": name, "spent_usd": spent, **asdict(removal)}))
        return 0
    print(f"Deleted {name}, which freed {size(removal.freed_bytes)}.")
    if removal.unread:
        print(
            "If it had checkpoints on Tinker, delete those with Tinker's own tools, since these "
            f"records could not be read: {plain(', '.join(removal.unread))}"
        )
    if removal.kept_for:
        print(f"Checkpoints stay for {', '.join(removal.kept_for)}, and go when those are deleted.")
    return 0
