"""Addresses to listen on, as users type them."""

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
    address: str
    ui: str | None
    pid: int

    def is_live(self) -> bool:
        """False for the file of an owner that was killed, which the next has yet to replace."""
        return psutil.pid_exists(self.pid)


def address_slot(home: Home) -> Slot[ServerAddress]:
    return Slot(FolderStore(home.path / "temporal"), f"{_server_name()}.json", ServerAddress)


def lock_path(home: Home) -> Path:
    return home.folder("temporal") / f"{_server_name()}.lock"


def has_workers(home: Home) -> bool:
    """Whether a `run` or an `up` is serving this home, on any server."""
    return any(map(is_locked, (home.path / "temporal").glob("*.lock")))


def named_server() -> str | None:
    """What names a server of the user's own, if anything does. It needs no import of the SDK."""
    return os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE") or None


def served_at(home: Home) -> ServerAddress | None:
    found = address_slot(home).find() if has_workers(home) else None
    return found if found and found.is_live() else None


def web_ui(home: Home, given: str | None = None) -> str:
    """Where this namespace is, or will next be, in Temporal's web UI."""
    own, found = named_server(), served_at(home)
    usual = "https://cloud.temporal.io" if _CLOUD.search(own or "") else "http://127.0.0.1:8233"
    base = given or os.environ.get("TRAINSMITH_TEMPORAL_UI") or (found and found.ui) or usual
    namespace = (own and os.environ.get("TEMPORAL_NAMESPACE")) or "default"
    return f"{base.rstrip('/')}/namespaces/{quote(namespace, safe='')}"


def _server_name() -> str:
    address, namespace = named_server(), os.environ.get("TEMPORAL_NAMESPACE")
    return f"server-{digest(address, namespace)[:8]}" if address else "embedded"


def listen(flag: str, text: str) -> socket.socket:
    """`text` is HOST:PORT, or a port alone for loopback. Port 0 is any that is free."""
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
    """As numbers, for a library that opens the socket itself."""
    with listen(flag, text) as trial:
        host, port = trial.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
