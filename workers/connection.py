"""Connects to a Temporal server: the one that the standard variables name, or the embedded one."""

import logging
import os
from functools import cache

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from trainsmith.errors import TrainsmithError


def external_address() -> str | None:
    return os.environ.get("TEMPORAL_ADDRESS") or None


async def connect(address: str) -> Client:
    # A key or a namespace meant for another server must not be applied to the embedded one.
    options = ClientConfig.load_client_connect_config() if external_address() else {}
    options["target_host"] = address
    try:
        return await Client.connect(
            **options, data_converter=pydantic_data_converter, runtime=_runtime()
        )
    except (RuntimeError, ValueError) as error:
        raise TrainsmithError(f"cannot reach Temporal at {address}: {error}") from None


@cache
def _runtime() -> Runtime:
    """Sends the SDK core's messages to the log, where they cannot break up the progress line."""
    forwarded = LoggingConfig(
        filter=TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=LogForwardingConfig(logging.getLogger("temporalio.core")),
    )
    return Runtime(telemetry=TelemetryConfig(logging=forwarded))
