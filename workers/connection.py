"""Connects to a Temporal server: the one that the standard variables name, or the embedded one."""

import logging
import os
from functools import cache

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.utils.keys import quote


def external_address() -> str | None:
    """From Temporal's variables, or from the profile that one of them names."""
    if address := os.environ.get("TEMPORAL_ADDRESS"):
        return address
    return _options().get("target_host") if os.environ.get("TEMPORAL_PROFILE") else None


def _options() -> ClientConnectConfig:
    try:
        return ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise UsageError(f"cannot use Temporal's variables or profile: {quote(error)}") from None


async def connect(address: str, metrics: str | None = None) -> Client:
    """Its workers serve Prometheus at the address `metrics`."""
    # A key or a namespace meant for another server must not be applied to the embedded one.
    options = _options() if external_address() else {}
    options["target_host"] = address
    try:
        return await Client.connect(
            **options, data_converter=pydantic_data_converter, runtime=runtime(metrics)
        )
    except (RuntimeError, ValueError) as error:
        raise TrainsmithError(f"cannot reach Temporal at {address}: {quote(error)}") from None


@cache
def runtime(metrics: str | None) -> Runtime:
    """Sends the SDK core's messages to the log, where they cannot break up the progress line."""
    forwarded = LoggingConfig(
        filter=TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=LogForwardingConfig(logging.getLogger("temporalio.core")),
    )
    served = PrometheusConfig(metrics, durations_as_seconds=True) if metrics else None
    return Runtime(telemetry=TelemetryConfig(logging=forwarded, metrics=served))
