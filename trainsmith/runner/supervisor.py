"""The first process on a rented pod: it fetches the runner, and deletes the pod if we go silent.

It travels in the pod's environment and runs before any other code of ours is there, so it uses
the standard library alone. It never exits, since Runpod would start the container again.
"""

import hashlib
import hmac
import io
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

CODE_VARIABLE = "TRAINSMITH_SUPERVISOR"
ORDERS_VARIABLE = "TRAINSMITH_ORDERS"
LISTEN_VARIABLE = "TRAINSMITH_LISTEN"
TOKEN_VARIABLE = "TRAINSMITH_RUNNER_TOKEN"
# Marks an answer as the pod's own. Runpod's proxy also answers 404 and 502, for a pod that is fine.
OWN_HEADER = "X-Trainsmith-Runner"
API_URL = "https://api.runpod.io"
MAX_BODY_BYTES = 64 * 2**20
MOST_RUNNER_STARTS = 4


class Watchdog:
    """Deletes its own pod at a deadline, since nothing at Runpod ends a pod on a timer.

    The runner moves the deadline by writing it to `file`.
    """

    def __init__(self, variables: Mapping[str, str], file: Path) -> None:
        orders = json.loads(variables[ORDERS_VARIABLE])
        self._variables, self._file = variables, file
        self._deadline, self._pause = float(orders["deadline"]), float(orders["pause"])
        self.stopped = threading.Event()

    def run(self) -> None:
        """Wait for the deadline, and then try each way of ending the pod until one works."""
        while not self.stopped.wait(min(1, self._pause)):
            # Reports differ on which the pod's own key may call. GraphQL is being retired.
            for method, path, body in self._ways_to_end():
                if self.stopped.is_set() or not self._is_due():
                    break
                print(f"watchdog: {method} {path}: {self._call(method, path, body)}", flush=True)
                self.stopped.wait(self._pause)

    def _is_due(self) -> bool:
        with suppress(OSError, ValueError):
            self._deadline = float(self._file.read_text())
        return time.time() >= self._deadline

    def _ways_to_end(self) -> Iterator[tuple[str, str, object]]:
        """A stopped pod is still listed, but with no volume it is not billed."""
        pod = self._variables.get("RUNPOD_POD_ID", "")
        named = f"(input: {{podId: {json.dumps(pod)}}})"
        yield "DELETE", f"/v2/pods/{pod}", None
        yield "POST", "/graphql", {"query": f"mutation {{ podTerminate{named} }}"}
        yield "POST", f"/v2/pods/{pod}/action", {"action": "stop"}
        yield "POST", "/graphql", {"query": f"mutation {{ podStop{named} {{ id }} }}"}

    def _call(self, method: str, path: str, body: object) -> str:
        headers = {
            "Authorization": f"Bearer {self._variables.get('RUNPOD_API_KEY', '')}",
            "Content-Type": "application/json",
            "User-Agent": "trainsmith",
        }
        url = self._variables.get("RUNPOD_API_BASE_URL", API_URL) + path
        data = None if body is None else json.dumps(body).encode()
        try:
            request = urllib.request.Request(url, data, headers, method=method)
            with urllib.request.urlopen(request, timeout=10) as answer:
                return f"{answer.status} {answer.read(200).decode(errors='replace')}"
        except Exception as error:
            return str(error)


class _StandbyServer(HTTPServer):
    """Answers on the runner's port before the runner starts, and after it has ended."""

    request_queue_size = 128
    token: str
    digest: str
    deadline_file: Path
    bundle: bytes | None = None
    ended: str | None = None


class _Handler(BaseHTTPRequestHandler):
    server: _StandbyServer
    timeout = 20

    def do_GET(self) -> None:
        self._reply(*self._answer())

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        pass

    def _answer(self) -> tuple[int, str]:
        server, offered = self.server, self.headers.get("Authorization", "")
        if not hmac.compare_digest(offered.encode(), f"Bearer {server.token}".encode()):
            return 401, "this is not the pod's token"
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return 413, f"a body may have up to {MAX_BODY_BYTES:,} bytes"
        body = self.rfile.read(int(length))
        # No later deadline is taken, since only a pod with a runner is worth keeping.
        if (self.command, self.path) == ("PUT", "/deadline?seconds=0"):
            server.deadline_file.write_text("0")
            return 200, "ending"
        if server.ended:
            return 410, server.ended
        if (self.command, self.path) != ("PUT", "/bundle"):
            return 428, "PUT the runner's code to /bundle first"
        if hashlib.sha256(body).hexdigest() != server.digest:
            return 400, "this is not the code that the pod was ordered with"
        server.bundle = body
        return 200, "starting"

    def _reply(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header(OWN_HEADER, "1")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def main() -> None:
    """Start the watchdog, wait for the runner's code, run it, and then report how it ended."""
    _become_root()
    home = Path(tempfile.mkdtemp(prefix="trainsmith-"))
    # No daemon, so that it outlasts whatever goes wrong below.
    threading.Thread(target=Watchdog(dict(os.environ), home / "deadline").run).start()
    orders = json.loads(os.environ[ORDERS_VARIABLE])
    host, port = os.environ[LISTEN_VARIABLE].split(":")
    server = _StandbyServer((host, int(port)), _Handler)
    server.token, server.digest = os.environ[TOKEN_VARIABLE], orders["bundle"]
    server.deadline_file = home / "deadline"
    print("waiting for the runner's code", flush=True)
    while server.bundle is None:
        server.handle_request()
    zipfile.ZipFile(io.BytesIO(server.bundle)).extractall(home / "code")
    server.ended = f"the runner ended with status {_run_runner(server.socket, home, orders)}"
    print(server.ended, flush=True)
    server.serve_forever()


def _become_root() -> None:
    """The image's user may use sudo, and only root can give each job a user id of its own."""
    sudo = shutil.which("sudo")
    if os.geteuid() and sudo and subprocess.run([sudo, "-n", "-E", "true"]).returncode == 0:
        kept = [f"{name}={os.environ.get(name, '')}" for name in ("PATH", "LD_LIBRARY_PATH")]
        os.execv(sudo, [sudo, "-n", "-E", "env", *kept, sys.executable, *sys.orig_argv[1:]])


def _run_runner(listener: socket.socket, home: Path, orders: dict[str, Any]) -> int:
    # sudo lowers the limit that the image raises for inference's many connections.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65_536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    hidden = {"RUNPOD_API_KEY", CODE_VARIABLE, ORDERS_VARIABLE}
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    command = [sys.executable, "-P", "-m", "trainsmith.runner", f"--socket={listener.fileno()}"]
    command += [f"--home={home}", f"--drafts={home}", *orders["arguments"]]
    variables["PYTHONPATH"] = str(home / "code")
    for _ in range(MOST_RUNNER_STARTS):
        status = subprocess.run(command, env=variables, pass_fds=[listener.fileno()]).returncode
        # A runner that was killed is worth another only for the sake of a job's checkpoint.
        if status >= 0 or not any(home.glob("jobs/*.checkpoint/latest")):
            break
        print(f"the runner was killed by signal {-status} during a job", flush=True)
    return status


if __name__ == "__main__":
    main()
