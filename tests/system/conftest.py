import asyncio

import pytest

from trainsmith.home import Home
from workers.binary import temporal_binary
from workers.connection import connect
from workers.server import EmbeddedServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A real server for each file, so that no workflow left by one meets another's workers."""
    server = EmbeddedServer(Home(tmp_path_factory.mktemp("server")), temporal_binary())
    asyncio.run(server.start())
    yield server
    server.stop()


@pytest.fixture
async def client(server):
    client = await connect(server.address)
    yield client
    async for left in client.list_workflows("ExecutionStatus = 'Running'"):
        handle = client.get_workflow_handle(left.id)
        await asyncio.gather(handle.terminate(), return_exceptions=True)
