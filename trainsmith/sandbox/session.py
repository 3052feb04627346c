"""The host's end of one sandbox: JSON lines each way, and the limits kept from outside."""

import json
import selectors
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trainsmith.errors import Interrupt, JobFault
from trainsmith.sandbox.confine import Confinement
from trainsmith.sandbox.folders import ENVIRONMENT
from trainsmith.sandbox.guest import causes
from trainsmith.utils.processes import Stopwatch

MAX_MESSAGE_BYTES = 16_000_000
# The guest's own alarm goes first, because it can name the line.
_STALL_GRACE_SECONDS = 2
_SECONDS_BETWEEN_INTERRUPTS = 0.2


class Session:
    """The connection to one confined process."""

    def __init__(
        self,
        channel: socket.socket,
        output: socket.socket,
        rules: Confinement,
        reap: Callable[[bool], int],
        interrupt: Interrupt,
    ) -> None:
        self._channel, self._output, self._rules, self._reap = channel, output, rules, reap
        self._interrupt = interrupt
        self._exit_code: int | None = None
        self._printed = 0
        self._output_tail = b""

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """One request and its reply. Raises JobFault if the guest breaks a limit or ends."""
        waiting = Stopwatch(_STALL_GRACE_SECONDS)
        line = self._exchange(json.dumps(request).encode() + b"\n", waiting)
        # The guest's alarm counts the time in which a paused machine or container stood still.
        if waiting.asleep and line.startswith(b'{"fault": {"cause": "stalled"'):
            raise OSError(f"this machine stood still for {waiting.asleep:.0f} s during the job")
        with suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(line), dict):
                return reply
        raise JobFault(*causes.PROTOCOL, ENVIRONMENT)

    def close(self) -> None:
        """Kill the process and close its sockets."""
        try:
            self._end()
        finally:
            self._channel.close()
            self._output.close()

    def _end(self, dying: bool = False) -> int:
        if self._exit_code is None:
            self._exit_code = self._reap(dying)
        return self._exit_code

    def _exchange(self, request: bytes, waiting: Stopwatch) -> bytes:
        unsent, reply = memoryview(request), bytearray()
        limit = self._rules.stall_seconds + _STALL_GRACE_SECONDS
        self._channel.setblocking(False)
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ | selectors.EVENT_WRITE)
            selector.register(self._output, selectors.EVENT_READ)
            while not reply.endswith(b"\n"):
                self._interrupt()
                ready = selector.select(_SECONDS_BETWEEN_INTERRUPTS)
                if waiting.seconds() > limit and (reply or not ready):
                    raise JobFault(*causes.stalled(self._rules), ENVIRONMENT)
                for key, events in ready:
                    if key.fileobj is self._output:
                        if not self._drain_output():
                            selector.unregister(self._output)
                    elif events & selectors.EVENT_READ:
                        reply += self._receive()
                    elif not (unsent := self._send(unsent)):
                        selector.modify(self._channel, selectors.EVENT_READ)
                if len(reply) > MAX_MESSAGE_BYTES:
                    message = f"one turn's messages are over {MAX_MESSAGE_BYTES:,} bytes."
                    raise JobFault("message_limit", message, ENVIRONMENT)
        return bytes(reply)

    def _send(self, unsent: memoryview) -> memoryview:
        try:
            return unsent[self._channel.send(unsent) :]
        except ConnectionError:
            return unsent[:0]

    def _receive(self) -> bytes:
        with suppress(ConnectionError):
            if chunk := self._channel.recv(1 << 20):
                return chunk
        raise self._cause_of_death()

    def _drain_output(self) -> bool:
        chunk = self._output.recv(1 << 16)
        self._printed += len(chunk)
        self._output_tail = (self._output_tail + chunk)[-300:]
        if self._printed > self._rules.output_bytes:
            raise JobFault(*causes.output_limit(self._rules), ENVIRONMENT)
        return bool(chunk)

    def _cause_of_death(self) -> Exception:
        code = self._end(dying=True)
        if code == causes.KILLED_FROM_OUTSIDE:
            return OSError("the job's process was killed from outside, perhaps for lack of memory")
        if code == -signal.SIGSYS:
            return JobFault(*causes.NETWORK, ENVIRONMENT)
        if code == -signal.SIGXCPU:
            return JobFault(*causes.cpu_limit(self._rules), ENVIRONMENT)
        if code == -signal.SIGKILL:
            message = "the code ignored its CPU limit or closed its channel, and was killed."
            return JobFault("killed", message, ENVIRONMENT)
        if code >= 0:
            return JobFault(*causes.exited(code), ENVIRONMENT)
        output_tail = self._output_tail.decode(errors="replace").strip()
        message = f"the process crashed ({signal.strsignal(-code)}). {output_tail}"
        return JobFault("crash", message.strip(), ENVIRONMENT)
