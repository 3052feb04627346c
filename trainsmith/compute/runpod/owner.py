"""What tells a store's pods from all others on a Runpod account."""

import hmac
import secrets

from trainsmith.store import Slot, Store
from trainsmith.types import Record

NAME_PREFIX = "trainsmith-"


class Owner(Record):
    """A store's mark on its pods' names, and the secret that their tokens come from."""

    mark: str
    secret: str

    @property
    def prefix(self) -> str:
        return f"{NAME_PREFIX}{self.mark}-"

    def token(self, pod: str) -> str:
        return hmac.new(self.secret.encode(), pod.encode(), "sha256").hexdigest()


def owner_slot(store: Store) -> Slot[Owner]:
    return Slot(store, "runpod-owner.json", Owner)


def owner_of(store: Store) -> Owner:
    slot = owner_slot(store)
    return slot.find() or slot.commit(
        Owner(mark=secrets.token_hex(5), secret=secrets.token_hex(32))
    )
