"""A gate before Temporal's web UI, which would answer any web page that the user has open.

The UI has no authentication and looks at no `Host`, so a page need only have its own name resolve
to this machine.
"""

import re
import secrets
import shutil
import socket
import sys
import threading
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

Address = tuple[str, int]

# With any port, since a tunnel may have another.
_OWN_HOST = re.compile(r"(?i)(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_ONE_HOP = {"connection", "keep-alive", "transfer-encoding", "upgrade", "expect"}
# The most that Temporal takes, with room for JSON.
_MAX_BODY = 16 * 2**20
# Longer than the UI's wait for a workflow's next event.
_TIMEOUT_SECONDS = 120


class Gate(ThreadingTCPServer):
    """A proxy to `behind`.

    It passes on only what comes from the UI's own pages, or from no page.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: Address, behind: Address) -> None:
        super().__init__(address, _Handler)
        self.behind = behind

    def open(self) -> None:
        """Start serving, in a thread, so that it needs no event loop and waits for none."""
        threading.Thread(target=self.serve_forever, args=(0.2,), name="web-ui", daemon=True).start()

    def close(self) -> None:
        """Stop serving, and free the port."""
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Gate
    timeout = _TIMEOUT_SECONDS

    def handle(self) -> None:
        # A browser hangs up whenever the user leaves a page.
        with suppress(OSError, HTTPException):
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        """Log nothing, since it would break up the progress line."""

    def _answer(self) -> None:
        host, length = self.headers.get("Host", ""), self.headers.get("Content-Length", "0")
        if not _OWN_HOST.fullmatch(host):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open it as 127.0.0.1 or localhost")
        elif self.headers.get("Origin") not in {None, f"http://{host}"}:
            self.send_error(HTTPStatus.FORBIDDEN, explain="Only its own pages may call it")
        elif "Transfer-Encoding" in self.headers or not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
        elif float(length) > _MAX_BODY:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            self._pass_on(self.rfile.read(int(length)))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def _pass_on(self, body: bytes) -> None:
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _ONE_HOP}
        with closing(HTTPConnection(*self.server.behind, timeout=_TIMEOUT_SECONDS)) as ui:
            try:
                ui.request(self.command, self.path, body or None, headers)
                reply = ui.getresponse()
            except (OSError, HTTPException, ValueError):
                self.send_error(HTTPStatus.BAD_GATEWAY, explain="The web UI does not answer")
                return
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in _ONE_HOP:
                    self.send_header(name, value)
            self.end_headers()
            shutil.copyfileobj(reply, self.wfile)


def hidden_address() -> Address:
    """A random free address on loopback, for the UI itself.

    A page can try every port of one address, but not of the 16 million that loopback has.
    """
    try:
        trial = socket.create_server((f"127.{_octet()}.{_octet()}.{_octet()}", 0))
    except OSError:
        # macOS has only this one.
        trial = socket.create_server(("127.0.0.1", 0))
    with trial:
        host, port = trial.getsockname()
        return host, port


def _octet() -> int:
    return 1 + secrets.randbelow(254)


def _address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    return host, int(port)


if __name__ == "__main__":
    Gate(_address(sys.argv[1]), behind=_address(sys.argv[2])).serve_forever()
