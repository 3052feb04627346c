"""`trainsmith export`."""

import os
from argparse import Namespace

from trainsmith.errors import UsageError
from trainsmith.loop.checkpoints import find_checkpoint
from trainsmith.results.export.adapter import export_adapter
from trainsmith.results.export.hub import check_push, push
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith_cli.settings import chosen_checkpoint
from trainsmith_cli.showing import shown_run
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    run = shown_run(arguments.name)
    number = find_checkpoint(run, chosen_checkpoint("--checkpoint", arguments.checkpoint)).number
    if arguments.push is not None:
        check_push(arguments.push)
    elif arguments.public:
        raise UsageError("--public goes with --push")
    home = Home.from_environment()
    read_only = home.path.exists() and not os.access(home.path, os.W_OK)
    configure_logs(None if read_only else home.log("export"))
    if run.config.agent.policy == "tinker":
        print(f"Asking Tinker for the weights. `trainsmith status {run.name}` shows any wait.")
    folder = export_adapter(run, arguments.folder or f"{run.name}-{number}", number)
    print(plain(f"Checkpoint {number} of {run.name} is in {folder}"), flush=True)
    if arguments.push is not None:
        print(plain(f"Pushed to {push(folder, arguments.push, arguments.public)}"))
    return 0
