"""Seeds and cache keys, computed the same way in every process."""

import hashlib
import json
import secrets
from pathlib import Path

# Seeds travel as JSON numbers, which the Temporal UI and jq read as doubles.
SEED_BITS = 53


def digest(*parts: object) -> str:
    """A hex key for JSON-compatible values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(seed: int, *purpose: object) -> int:
    """A seed for one purpose. One-way, so a job's training seed says nothing of the eval's."""
    return int(digest(seed, *purpose), 16) % (1 << SEED_BITS)


def provider_seed(seed: int) -> int:
    """A seed made small enough for a server that keeps seeds as signed 32-bit integers."""
    return seed % 2**31


def random_seed() -> int:
    """A new seed that nobody can guess."""
    return secrets.randbits(SEED_BITS)


def file_sha256(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
