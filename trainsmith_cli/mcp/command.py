"""`trainsmith mcp`: serve episodes to an MCP client, over standard input and output."""

import asyncio
from typing import Annotated

from typer import Option

from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith_cli.mcp.opening import Terms
from trainsmith_cli.options import (
    ConfigOption,
    Overrides,
    Preset,
    Seed,
    Variant,
    chosen_settings,
)


def mcp_command(
    family: Annotated[
        str | None,
        Option("--family", metavar="FAMILY", help="The only task. Default: the client names one."),
    ] = None,
    variant: Variant = 0,
    config_file: ConfigOption = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cap: Annotated[
        float | None,
        Option(metavar="USD", help="The most that all MCP episodes in the store may spend."),
    ] = None,
) -> int:
    """Serve episodes to an MCP client, such as your coding agent, which then writes the jobs."""
    from trainsmith_cli.mcp.server import serve

    if variant < 0:
        raise UsageError("--variant counts from 0")
    settings = chosen_settings(config_file, overrides, preset, seed, cap=cap)
    asyncio.run(serve(Terms(Home.from_environment(), settings, family and pin(family), variant)))
    return 0
