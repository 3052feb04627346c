"""Reads text files as people save them, on any system."""

import json
from pathlib import Path

from trainsmith.errors import UsageError


def read_text(path: Path, limit: int, limit_note: str = "") -> str:
    """The text of a file of at most `limit` bytes. Raises UsageError, with the file and the cause.

    `limit_note` ends the message for a file that is too large.
    """
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"{path} is over the limit of {limit:,} bytes{limit_note}")
        return decode_text(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that Windows tools write, and make line ends uniform."""
    return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
