"""`trainsmith up`: start the server and the workers, with no run."""

import asyncio
import json
import shlex

from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.store.home import Home
from trainsmith_cli.launch.serving import announce, host_for, until_stopped
from trainsmith_cli.output.text import plain
from workers.binary import temporal_binary
from workers.claims import Scope
from workers.connection import external_address


def up_command() -> int:
    """Start the server and the workers, for runs started with Temporal's own CLI."""
    home = Home.from_environment()
    until_stopped(home, _serve(home))
    return 0


async def _serve(home: Home) -> None:
    async with host_for(home, Scope(), no_workers=False) as host:
        announce(host, home)
        program = "temporal" if external_address() else str(temporal_binary())
        start = [program, "workflow", "start", "--type", "OuterLoop"]
        start += ["--task-queue", WORKFLOW_QUEUE, "--address", host.where.address]
        print(
            f"Start a run with:\n  {plain(shlex.join(start))}\n"
            "Add --workflow-id NAME to name it, and settings as in --input '{\"steps\": 3}'.\n"
            "For the bare `temporal workflow start --type OuterLoop`, in this shell alone:\n"
            f"  {plain(_alias(home, program, host.where.address))}\n"
            "Paid runs, and models or endpoints of your own, need `trainsmith allow` first.\n"
            "Follow it with `trainsmith report NAME --watch`, which also feeds its trackers.\n"
            "Ctrl-C stops the workers. Runs go on when they start again.",
            flush=True,
        )
        while True:
            await asyncio.sleep(1)
            await host.keep_running()


def _alias(home: Home, program: str, address: str) -> str:
    """A shell alias that gives Temporal's CLI our queue and address.

    Temporal's own file of defaults is left alone, since the user's other projects read it.
    """
    defaults = {"env": {"default": {"task-queue": WORKFLOW_QUEUE, "address": address}}}
    (file := home.folder("temporal") / "cli.yaml").write_text(json.dumps(defaults))
    return f"alias temporal={shlex.quote(shlex.join([program, '--env-file', str(file)]))}"
