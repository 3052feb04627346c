"""The MCP SDK's own client, on the real `trainsmith mcp`. As a program, it makes given calls."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support.command import PROGRAM, environment

# What Codex allows a call by default, as does the TypeScript SDK.
TIME_LIMIT = timedelta(seconds=60)


class Client:
    """Every answer is also added to `answers.txt` in the folder."""

    def __init__(self, session, folder):
        self.session, self._record, self.progress = session, folder / "answers.txt", []

    async def call_once(self, name, **arguments):
        async def note(_done, _total, message):
            self.progress.append(message)

        result = await self.session.call_tool(name, arguments, TIME_LIMIT, note)
        (text,) = (part.text for part in result.content)
        assert result.isError == text.startswith("Error: ")
        with self._record.open("a") as file:
            print(text, file=file)
        return text

    async def call(self, name, **arguments):
        text = await self.call_once(name, **arguments)
        while text.endswith(". Call wait."):
            text = await self.call_once("wait")
        return text


@asynccontextmanager
async def connected(folder, *flags):
    server = StdioServerParameters(
        command=PROGRAM, args=["mcp", *flags], env=environment(folder / "home"), cwd=folder
    )
    with (folder / "server.log").open("a") as log:
        async with stdio_client(server, log) as streams, ClientSession(*streams) as session:
            await session.initialize()
            yield Client(session, folder)


async def main(folder, flags, calls):
    async with connected(Path(folder), *flags) as client:
        for name, arguments in calls:
            await client.call(name, **arguments)


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
