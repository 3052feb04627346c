"""The process that serves the agent, update and eval queues.

It is apart from the workflow worker, which Temporal deems deadlocked if torch holds it up for 2 s.
"""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from activities.access import Access, server_id
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from workers.connection import connect
from workers.queues import MODEL_QUEUES, import_models, model_workers


async def serve(home: Home, address: str, heartbeat: int | None = None) -> None:
    """Work the model queues until SIGTERM, and write to the pipe `heartbeat` every second."""
    client = await connect(address)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with AsyncExitStack() as running:
        for worker in model_workers(client, Access(home, home.store, await server_id(client))):
            await running.enter_async_context(worker)
        while not stopping.is_set():
            with suppress(BlockingIOError):
                if heartbeat is not None:
                    os.write(heartbeat, b".")
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), 1)


if __name__ == "__main__":
    configure_logs()
    import_models(MODEL_QUEUES)
    asyncio.run(serve(Home(Path(sys.argv[1])), sys.argv[2], *map(int, sys.argv[3:])))
