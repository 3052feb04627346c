"""`trainsmith up`."""

import asyncio
import shlex
from argparse import Namespace

from trainsmith.home import Home
from trainsmith.references import WORKFLOW_QUEUE
from trainsmith_cli.serving import announce, until_stopped
from trainsmith_cli.text import plain
from workers.binary import temporal_binary
from workers.connection import external_address
from workers.stack import Stack


def main(_: Namespace) -> int:
    home = Home.from_environment()
    until_stopped(home, _serve(home))
    return 0


async def _serve(home: Home) -> None:
    async with Stack(home) as stack:
        announce(stack, home)
        program = "temporal" if external_address() else str(temporal_binary())
        start = [program, "workflow", "start", "--type", "OuterLoop"]
        start += ["--task-queue", WORKFLOW_QUEUE, "--address", stack.where.address]
        print(
            f"Start a run with:\n  {plain(shlex.join(start))}\n"
            "Add --workflow-id NAME to name it, and settings as in --input '{\"steps\": 3}'.\n"
            "Ctrl-C stops the workers. Runs go on when they start again.",
            flush=True,
        )
        while True:
            await asyncio.sleep(1)
            await stack.tend()
