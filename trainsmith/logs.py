"""JSON logs, one event a line, for structlog and for the libraries that use `logging`."""

import logging
import sys
from pathlib import Path

import structlog

from trainsmith.keys import redact


def configure_logs(path: Path | None = None) -> None:
    """Without a path they go to standard error, which a child's owner sends to a file."""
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
    handler = logging.FileHandler(path) if path else logging.StreamHandler(sys.stderr)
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
