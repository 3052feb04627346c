"""JSON logs, one event a line, for structlog and for the libraries that use `logging`."""

import json
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import structlog

from trainsmith.utils.keys import redact

_STDERR = 2


class _Lines(logging.Handler):
    """Drops what a full disk refuses, where `logging` would print two tracebacks for each line.

    It has no buffer, whose remains would fail again as the process exits.
    """

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path, self._file = path, None if path else _STDERR
        self._lost, self._cause, self._torn = 0, "", False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
            if self._lost:
                self._write(self._account_of_loss())
                self._lost = 0
            self._write(line)
        except OSError as error:
            self._lose(error.strerror or str(error))
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        if self._path and self._file is not None:
            file, self._file = self._file, None
            with suppress(OSError):
                os.close(file)
        super().close()

    def _write(self, line: str) -> None:
        if self._file is None:
            self._file = os.open(str(self._path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        rest = b"\n" * self._torn + f"{line}\n".encode()
        while rest:
            written = os.write(self._file, rest)
            self._torn, rest = not rest[:written].endswith(b"\n"), rest[written:]

    def _lose(self, cause: str) -> None:
        # Only once, since a disk that is nearly full takes some lines and refuses others.
        if self._path and not self._cause:
            words = f"The log {self._path} cannot be written, and loses lines until it can: {cause}"
            with suppress(OSError):
                os.write(_STDERR, os.fsencode(f"{words}\n"))
        self._lost, self._cause = self._lost + 1, cause

    def _account_of_loss(self) -> str:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        event = {"event": "log_lines_lost", "lines": self._lost, "cause": self._cause}
        return json.dumps(event | {"level": "warning", "timestamp": now})


def configure_logs(path: Path | None = None) -> None:
    """Send this process's logs to `path`, with keys redacted.

    Without a path they go to standard error, which a child's owner sends to a file.
    """
    context: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*context, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = _Lines(path)
    rendering: list[structlog.typing.Processor] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        structlog.processors.JSONRenderer(),
        # Libraries log a server's words, which can quote the key that it refused.
        lambda _logger, _method, line: redact(str(line)),
    ]
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=rendering, foreign_pre_chain=context)
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    for chatty in ("httpx", "httpx2"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.captureWarnings(True)
