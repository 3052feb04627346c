"""Keeps the user's keys out of what we store, log and hand to other processes."""

import os
import re
from collections.abc import Mapping

_KEY_VARIABLE = re.compile(
    r"_API_KEY$|^TINKER_CREDENTIAL_CMD$|_CLIENT_SECRET$|^AWS_.*(_KEY|_KEY_ID|_TOKEN)$"
    r"|^TRAINSMITH_RUNNER_TOKEN$"
)
# Tinker's, Runpod's and the Hub's keys, and tokens made from them, may also come from a file.
_KEY_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(tml-[\w-]{4,}|eyJ[\w-]{8,}\.[\w.-]+|(?:hf|rpa)_[A-Za-z0-9]{30,})"
)
# A shorter value is a stand-in such as "none", and replacing it would garble ordinary words.
_SHORTEST_KEY = 8
_MAX_QUOTE_LENGTH = 500


def redact(text: str) -> str:
    """Replace with `[key]` each key from the environment, and whatever is shaped like one."""
    for name, value in os.environ.items():
        # A pod needs the Hub's token for a gated model, so that one is hidden but not withheld.
        secret = _KEY_VARIABLE.search(name) or name == "HF_TOKEN"
        if secret and len(value.strip()) >= _SHORTEST_KEY:
            text = text.replace(value.strip(), "[key]")
    return _KEY_SHAPE.sub("[key]", text)


def quote(words: object) -> str:
    """A server's words for an error message, redacted and then shortened.

    In that order, or half of a key could be left.
    """
    return redact(str(words))[:_MAX_QUOTE_LENGTH]


def without_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of an environment without the variables that hold keys."""
    return {name: value for name, value in environment.items() if not _KEY_VARIABLE.search(name)}
