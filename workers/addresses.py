"""Addresses to listen on, as users type them."""

import socket

from trainsmith.errors import UsageError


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
