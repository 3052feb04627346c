"""The embedded Temporal server: on loopback, with its database in the home."""

import asyncio
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from trainsmith.errors import TrainsmithError
from trainsmith.store.home import Home
from trainsmith.utils.keys import without_keys
from trainsmith.utils.processes import Child, Stopwatch, log_tail, start_child, stop_child
from workers.connection import connect
from workers.web_ui import Address, Gate, hidden_address

_HOST = "127.0.0.1"
_USUAL_PORT, _USUAL_UI_PORT = 7233, 8233
_START_SECONDS = 120
# A child that is silent for the first is replaced. A longer gap than the second between two
# checks means that this machine slept, and is not held against the child.
HUNG_SECONDS, LONGEST_GAP_SECONDS = 60, 15
_HEALTH_TIMEOUT = timedelta(seconds=3)
# The default is one day, and a run lasts several.
_RETENTION = timedelta(days=365)
# Together these save a third of its CPU time. Its one SQLite connection has no use for more cores.
_GO_RUNTIME = {"GOMAXPROCS": "1", "GOGC": "400", "GOMEMLIMIT": "400MiB"}


class EmbeddedServer:
    """Temporal's development server as a child process, with a gate before its web UI."""

    def __init__(self, home: Home, binary: Path) -> None:
        self._home, self._binary = home, binary
        self._port, self._ui_port = _free_port(_USUAL_PORT), _free_port(_USUAL_UI_PORT)
        self._child: Child | None = None
        self._gate: Gate | None = None
        self._silence = Stopwatch(LONGEST_GAP_SECONDS)

    @property
    def address(self) -> str:
        """The HOST:PORT that clients connect to."""
        return f"{_HOST}:{self._port}"

    @property
    def ui(self) -> str:
        """The URL of the web UI."""
        return f"http://{_HOST}:{self._ui_port}"

    @property
    def alive(self) -> bool:
        """Whether its process exists."""
        return self._child is not None and self._child.poll() is None

    async def works(self, client: Client) -> bool:
        """Whether it is alive and has answered lately. Ask every second or so."""
        if not self.alive:
            return False
        with suppress(RPCError):
            await client.service_client.check_health(retry=False, timeout=_HEALTH_TIMEOUT)
            self._silence = Stopwatch(LONGEST_GAP_SECONDS)
        return self._silence.seconds() < HUNG_SECONDS

    async def start(self) -> Client:
        """Start or restart it, and return a client.

        A restart keeps the ports, so that clients find it again by themselves.
        """
        if self._child is None:
            with suppress(TrainsmithError):
                return await self._launch()
            # Another server that started at the same moment may have taken the usual ports.
            self._port, self._ui_port = _free_port(0), _free_port(0)
        self.stop()
        return await self._launch()

    async def _launch(self) -> Client:
        log = self._home.log("temporal")
        # Its own variables would be read as flags, and it would otherwise ask for version news.
        environment = {
            name: value
            for name, value in without_keys(os.environ).items()
            if not name.startswith(("TEMPORAL_", "HF_TOKEN"))
        }
        environment["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
        ui = hidden_address()
        self._open_gate(ui)
        self._child = start_child(self._command(ui), log, env=_GO_RUNTIME | environment)
        deadline = time.monotonic() + _START_SECONDS
        while self.alive and time.monotonic() < deadline:
            with suppress(TrainsmithError, RPCError):
                if self._listening():
                    client = await connect(self.address)
                    await _keep_histories(client)
                    self._silence = Stopwatch(LONGEST_GAP_SECONDS)
                    return client
            await asyncio.sleep(0.1)
        self.stop()
        raise TrainsmithError(f"the Temporal server did not start:\n{log_tail(log)}")

    def _open_gate(self, ui: Address) -> None:
        try:
            self._gate = Gate((_HOST, self._ui_port), behind=ui)
        except OSError as error:
            raise TrainsmithError(f"the web UI cannot have port {self._ui_port}: {error}") from None
        self._gate.open()

    def stop(self) -> None:
        """Stop the server and its web UI."""
        if self._gate:
            self._gate.close()
            self._gate = None
        if self._child:
            stop_child(self._child, grace_seconds=3)

    def _listening(self) -> bool:
        """Asks about our own process, in case another server took the port in the meantime."""
        with suppress(psutil.Error):
            sockets = psutil.Process(self._child.pid).net_connections("tcp") if self._child else []
            return any(
                s.status == psutil.CONN_LISTEN and s.laddr[1:] == (self._port,) for s in sockets
            )
        return False

    def _command(self, ui: Address) -> list[str]:
        return [
            *(str(self._binary), "server", "start-dev", "--ip", _HOST, "--log-level", "error"),
            *("--port", str(self._port), "--ui-ip", ui[0], "--ui-port", str(ui[1])),
            # Its HTTP API cannot be turned off, and any page could post to it. No host has a space.
            *("--dynamic-config-value", 'frontend.httpAllowedHosts=["no host"]'),
            *("--db-filename", str(self._home.folder("temporal") / "temporal.db")),
            # A third of the default journal's cost. The store, not this, holds finished work.
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"),
            # Priorities are exact only within one partition.
            *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
            *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
            # At the default of 20, each of the ten hand-overs between two jobs waits up to 50 ms.
            *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=500"),
        ]


async def _keep_histories(client: Client) -> None:
    config = NamespaceConfig()
    config.workflow_execution_retention_ttl.FromTimedelta(_RETENTION)
    request = UpdateNamespaceRequest(namespace=client.namespace, config=config)
    await client.workflow_service.update_namespace(request)


def _free_port(preferred: int) -> int:
    try:
        trial = socket.create_server((_HOST, preferred))
    except OSError:
        trial = socket.create_server((_HOST, 0))
    with trial:
        return int(trial.getsockname()[1])
