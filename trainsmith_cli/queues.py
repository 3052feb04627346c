"""The queues' part of `status`. The SDK is loaded only if there is a server to ask."""

import asyncio
import json
import sys
from collections.abc import Sequence
from typing import Any

from trainsmith.errors import TrainsmithError
from trainsmith.store.home import Home
from trainsmith_cli.text import duration, plain, table
from workers.addresses import named_server, served_at

Queues = list[dict[str, Any]]
_PATIENCE_SECONDS = 10


def find_queues(home: Home, runs: Sequence[str]) -> Queues | None:
    """While it is there, it also learns whether the workflows of `runs` have ended unseen.

    A run can be read without its server, so one that is out of reach is only mentioned.
    """
    try:
        return _ask(home, runs) if named_server() or served_at(home) else None
    except TrainsmithError as error:
        print(plain(f"The queues are not shown: {error}"), file=sys.stderr)
        return None


def print_queues(home: Home, as_json: bool) -> int:
    queues = _ask(home)
    print("\n".join(map(json.dumps, queues)) if as_json else queues_text(queues))
    return 0


def queues_text(queues: Queues) -> str:
    rows = (
        [
            each["queue"],
            each["backlog"],
            duration(each["oldest_seconds"]) if each["backlog"] else "-",
            len(each["pollers"]) or "none",
        ]
        for each in queues
    )
    lines = [table(("queue", "backlog", "oldest", "pollers"), rows)]
    if unserved := [each["queue"] for each in queues if not each["pollers"]]:
        lines.append(
            f"No worker polls {', '.join(unserved)}. Unless one is there with every slot busy, "
            f"start one: trainsmith worker --queue {unserved[0]}"
        )
    return "\n".join(lines)


def _ask(home: Home, runs: Sequence[str] = ()) -> Queues:
    from temporalio.service import RPCError

    from activities.access import server_id
    from activities.endings import note_endings
    from workers.client import required_server
    from workers.connection import backlogs, connect

    async def ask(address: str) -> Queues:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                found = await backlogs(client := await connect(address))
                if runs:
                    await note_endings(client, await server_id(client), home.store, *runs)
                return [each.model_dump() for each in found]
        except (TimeoutError, RPCError):
            raise TrainsmithError(f"Temporal at {address} does not answer") from None

    return asyncio.run(ask(required_server(home)))
