"""The user's Runpod key and balance.

These are our only uses of Runpod's SDK, which takes seconds to import and so is loaded on demand.
"""

import os
from dataclasses import dataclass

from trainsmith.errors import ProviderDown
from trainsmith.utils.keys import quote

KEY_ADVICE = "Set RUNPOD_API_KEY, or run `runpod config`, and start trainsmith again"


@dataclass(frozen=True)
class Balance:
    """An account's credit, its current spending rate, and Runpod's limit on that rate."""

    usd: float
    usd_per_hour: float
    limit_per_hour: float | None


def api_key() -> str:
    """The user's key, from the environment or from Runpod's config file."""
    key = os.environ.get("RUNPOD_API_KEY", "").strip() or _saved_key()
    if not key:
        raise ProviderDown(f"there is no Runpod key. {KEY_ADVICE}")
    if not (key.isascii() and key.isprintable()):
        raise ProviderDown(f"the Runpod key has characters that no key has. {KEY_ADVICE}")
    return key


def _saved_key() -> str:
    try:
        import runpod
    except KeyError:
        # The SDK reads its file as it is imported, and fails on a profile with no key.
        return ""
    return str((runpod.get_credentials() or {}).get("api_key", "")).strip()


def balance() -> Balance:
    """Ask Runpod for the account's balance, through GraphQL, since REST v2 has no call for it."""
    key = api_key()
    from runpod.api.graphql import run_graphql_query

    try:
        query = "query { myself { clientBalance currentSpendPerHr spendLimit } }"
        me = run_graphql_query(query, key)["data"]["myself"]
        return Balance(float(me["clientBalance"]), float(me["currentSpendPerHr"]), me["spendLimit"])
    except Exception as error:
        raise ProviderDown(f"cannot read the balance: {quote(error)}") from None
