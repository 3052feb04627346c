"""The lock and the address file by which commands find a home's running server and workers."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import psutil

from trainsmith.runs.presence import is_locked
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore
from trainsmith.store.home import Home
from trainsmith.types import Record
from trainsmith.utils.seeds import digest

_CLOUD = re.compile(r"\.(tmprl\.cloud|api\.temporal\.io):\d+$")


class Whereabouts(Record):
    address: str
    ui: str | None
    pid: int

    def is_live(self) -> bool:
        """False for the file of an owner that was killed, which the next has yet to replace."""
        return psutil.pid_exists(self.pid)


def whereabouts(home: Home) -> Slot[Whereabouts]:
    return Slot(FolderStore(home.path / "temporal"), f"{_server_name()}.json", Whereabouts)


def lock_path(home: Home) -> Path:
    return home.folder("temporal") / f"{_server_name()}.lock"


def has_workers(home: Home) -> bool:
    """Whether a `run` or an `up` is serving this home, on any server."""
    return any(map(is_locked, (home.path / "temporal").glob("*.lock")))


def named_server() -> str | None:
    """What names a server of the user's own, if anything does. It needs no import of the SDK."""
    return os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE") or None


def served_at(home: Home) -> Whereabouts | None:
    found = whereabouts(home).find() if has_workers(home) else None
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
