import json
from contextlib import asynccontextmanager

import pytest

from activities.access import Access, server_id
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.messages import WORKFLOW_QUEUE
from workers.claims import Scope, claim


def events(command, name):
    """From a worker's or a runner's log, which is its output."""
    lines = command.output.splitlines(keepends=True)
    return [json.loads(line) for line in lines if f'"event": "{name}"' in line and line[-1] == "\n"]


@asynccontextmanager
async def standing(client, home):
    """The access of workers in this process, which commands see as the operator's."""
    access = Access(home, home.store, await server_id(client), standing=True)
    with claim(home, access.server, Scope()), pytest.MonkeyPatch.context() as patch:
        # This process outlives them, and would look like another store's worker to the next test.
        patch.setattr("workers.queues.identity_of", lambda _: "a test's worker")
        yield access


async def start_run(client, home, settings, name="a"):
    """As a command does it, with the operator's authority."""
    run = create_or_resume(home.store, settings, name)
    given = {"name": name, "uid": run.uid}
    return await client.start_workflow("OuterLoop", given, id=name, task_queue=WORKFLOW_QUEUE)
