import asyncio
import inspect


async def eventually(condition, seconds=180):
    """The condition's first true value."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)
