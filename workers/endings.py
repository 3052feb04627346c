"""Keeps looking for runs whose workflows have ended without saying so."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.client import Client

from activities.access import Access
from activities.endings import note_endings

# A bucket bills each request.
_FOLDER_SECONDS, _BUCKET_SECONDS = 5, 60


@asynccontextmanager
async def watch_for_endings(client: Client, access: Access) -> AsyncIterator[None]:
    async def watch() -> None:
        while True:
            await asyncio.sleep(
                _BUCKET_SECONDS if access.home.shares_its_store else _FOLDER_SECONDS
            )
            await note_endings(client, access.server, access.store)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
