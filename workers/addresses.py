"""Where a home's Temporal server is found, and the addresses that users ask us to listen on.

It does not import Temporal's SDK, so that commands which only read a run start quickly.
"""

import os
import re
import socket
from pathlib import Path
from urllib.parse import quote

import psutil

from trainsmith.errors import UsageError
from trainsmith.runs.presence import is_locked
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore
from trainsmith.store.home import Home
from trainsmith.types import Record
from trainsmith.utils.seeds import digest

_CLOUD = re.compile(r"\.(tmprl\.cloud|api\.temporal\.io):\d+$")


class ServerAddress(Record):
    """Where a home's Temporal server and web UI listen, and which process serves the home."""

    address: str
    ui: str | None
    pid: int

    def is_live(self) -> bool:
        """Whether that process still exists. One that was killed leaves its record behind."""
        return psutil.pid_exists(self.pid)


def address_slot(home: Home) -> Slot[ServerAddress]:
    """The file in which the process that serves `home` records the server's address."""
    return Slot(FolderStore(home.path / "temporal"), f"{_server_name()}.json", ServerAddress)


def lock_path(home: Home) -> Path:
    """The file that a process locks for as long as it serves `home`."""
    return home.folder("temporal") / f"{_server_name()}.lock"


def has_workers(home: Home) -> bool:
    """Whether a `run` or an `up` is serving this home, on any server."""
    return any(map(is_locked, (home.path / "temporal").glob("*.lock")))


def named_server() -> str | None:
    """The address or profile of the user's own Temporal server, if the environment gives one."""
    return os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE") or None


def served_at(home: Home) -> ServerAddress | None:
    """The server's address, if a live process is serving `home`."""
    found = address_slot(home).find() if has_workers(home) else None
    return found if found and found.is_live() else None


def web_ui(home: Home, given: str | None = None) -> str:
    """The URL that this namespace has, or will next have, in Temporal's web UI."""
    own, found = named_server(), served_at(home)
    usual = "https://cloud.temporal.io" if _CLOUD.search(own or "") else "http://127.0.0.1:8233"
    base = given or os.environ.get("TRAINSMITH_TEMPORAL_UI") or (found and found.ui) or usual
    namespace = (own and os.environ.get("TEMPORAL_NAMESPACE")) or "default"
    return f"{base.rstrip('/')}/namespaces/{quote(namespace, safe='')}"


def _server_name() -> str:
    address, namespace = named_server(), os.environ.get("TEMPORAL_NAMESPACE")
    return f"server-{digest(address, namespace)[:8]}" if address else "embedded"


def listen(flag: str, text: str) -> socket.socket:
    """Open a listening socket at the address that the user gave to the option `flag`.

    `text` is HOST:PORT, or a port alone for loopback. Port 0 is any that is free.
    """
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        raise UsageError(f"{flag} takes HOST:PORT or a port, not {text[:80]!r}")
    host = host.strip("[]") or "127.0.0.1"
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family)
    except (OSError, TypeError) as error:
        raise UsageError(f"{flag}: cannot listen on {text[:80]}: {error}") from None


def free_address(flag: str, text: str) -> str:
    """A free address as numeric HOST:PORT, for a library that opens the socket itself."""
    with listen(flag, text) as trial:
        host, port = trial.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
