"""The money ledger of a store: what each run has spent, and what it has reserved.

It is a numbered log in which each entry is put if absent. So of two workers that reserve at once,
on any machines, the second sees the first's reservation before its own is taken.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from trainsmith.billing.prices import Meter, Provider
from trainsmith.errors import OverBudget, StoreError
from trainsmith.runs.fence import FencedStore
from trainsmith.runs.records import Tokens
from trainsmith.store import Slot, Store
from trainsmith.types import Frozen, Record

T = TypeVar("T")
Spent = dict[Provider, float]

# Every so many entries one holds all of the balances, so that a new reader starts near the end.
_ENTRIES_PER_SUMMARY = 25


class Request(Frozen):
    """A request to the agent's provider: its most tokens, who waits for it, and until when."""

    tokens: Tokens
    host: str
    pid: int
    until: float


class Reservation(Frozen):
    """Money set aside for a pod (`meter`) or a request under way. `usd` is its worst case."""

    run: str
    account: str
    provider: Provider
    usd: float
    meter: Meter | None = None
    request: Request | None = None


@dataclass
class Balances:
    """What each account has spent and reserved. Every run has an account.

    `unpriced` tokens were used while no price was known, and are not in `spent`. `allowance` is
    what workflows' input may still give out as caps.
    """

    spent: dict[str, Spent] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    unpriced: dict[str, Tokens] = field(default_factory=dict)
    allowance: float = 0.0

    def settled(self, account: str) -> float:
        """The dollars that an account has been charged."""
        return sum(self.spent.get(account, {}).values())

    def reserved(self, account: str) -> float:
        """The dollars that an account has set aside."""
        return sum(each.usd for each in self.reservations.values() if each.account == account)

    def reserve(self, name: str, reservation: Reservation, cap: float | None, purpose: str) -> None:
        """Set or replace a reservation. Raises OverBudget if what it adds does not fit the cap."""
        old = self.reservations.get(name)
        more = reservation.usd - (old.usd if old and old.account == reservation.account else 0)
        spent, reserved = self.settled(reservation.account), self.reserved(reservation.account)
        if cap is not None and more > 0 and spent + reserved + more > cap:
            raise OverBudget(
                f"{purpose} may cost ${more:,.2f}, and of the cap of ${cap:,.2f}, "
                f"${spent:,.2f} is spent and ${reserved:,.2f} reserved"
            )
        self.reservations[name] = reservation

    def settle(self, name: str, usd: float | None = None) -> None:
        """Replace a reservation by what was spent, or by its worst case if that is not known."""
        if reservation := self.reservations.pop(name, None):
            self.charge(
                reservation.account, reservation.provider, reservation.usd if usd is None else usd
            )

    def settle_request(self, name: str, tokens: Tokens, usd: float | None) -> None:
        """Settle a request's reservation. With no price, its tokens are kept as `unpriced`."""
        if usd is None and (reservation := self.reservations.get(name)):
            self.unpriced[reservation.account] += tokens
        self.settle(name, usd or 0.0)

    def charge(self, account: str, provider: Provider, usd: float) -> None:
        """Add to what an account has spent with a provider."""
        before = self.spent.get(account, {})
        self.spent[account] = before | {provider: before.get(provider, 0.0) + usd}

    def copy(self) -> "Balances":
        """A copy that can be edited without changing this one."""
        return Balances(
            dict(self.spent), dict(self.reservations), dict(self.unpriced), self.allowance
        )


class _Entry(Record):
    """What changed. `holds` are the reservations, and one that is null was settled."""

    spent: dict[str, Spent]
    holds: dict[str, Reservation | None]
    unpriced: dict[str, Tokens] = {}
    allowance: float = 0.0


class Ledger:
    """Reads and edits a store's balances. Any number of threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._balances = Balances()
        self._length: int | None = None

    def read(self) -> Balances:
        """The balances as they are now."""
        with self._lock:
            self._catch_up()
            return self._balances.copy()

    def best_known(self) -> Balances:
        """The balances as they are now, or as last read if the store is out of reach."""
        with suppress(OSError, StoreError):
            return self.read()
        return self._balances.copy()

    def change(self, edit: Callable[[Balances], T]) -> T:
        """Apply `edit` to the balances as one entry, and return its result.

        All of it takes effect or none. It is called again if another writer came first.
        """
        with self._lock:
            while True:
                number = self._catch_up()
                balances = self._balances.copy()
                result = edit(balances)
                if balances == self._balances:
                    return result
                before = self._balances if number % _ENTRIES_PER_SUMMARY else Balances()
                if self._slot(number).claim(_difference(before, balances)):
                    self._balances, self._length = balances, number + 1
                    return result

    def _catch_up(self) -> int:
        if self._length is None:
            self._length = self._last_summary()
        while entry := self._slot(self._length).find():
            balances = self._balances if self._length % _ENTRIES_PER_SUMMARY else Balances()
            merged = balances.reservations | entry.holds
            kept = {name: each for name, each in merged.items() if each}
            spent, unpriced = balances.spent | entry.spent, balances.unpriced | entry.unpriced
            self._balances = Balances(spent, kept, unpriced, entry.allowance)
            self._length += 1
        return self._length

    def _last_summary(self) -> int:
        """By doubling and then halving, since a long run's log is too long to list."""

        def exists(summary: int) -> bool:
            return self._store.get(self._slot(summary * _ENTRIES_PER_SUMMARY).key) is not None

        low, high = 0, 1
        while exists(high):
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if exists(middle) else (low, middle)
        return low * _ENTRIES_PER_SUMMARY

    def _slot(self, number: int) -> Slot[_Entry]:
        return Slot(self._store, f"ledger/{number // 1000:05}/{number % 1000:03}.json", _Entry)


_ledgers: dict[Store, Ledger] = {}


def ledger_of(store: Store) -> Ledger:
    """The store's ledger.

    There is one for each process, so that its threads take turns and do not race in the store.
    """
    while isinstance(store, FencedStore):
        store = store.store
    return _ledgers.setdefault(store, Ledger(store))


def _difference(before: Balances, after: Balances) -> _Entry:
    old, new = before.reservations, after.reservations
    names = sorted(old.keys() | new.keys())
    return _Entry(
        spent={key: usd for key, usd in after.spent.items() if usd != before.spent.get(key)},
        holds={name: new.get(name) for name in names if new.get(name) != old.get(name)},
        unpriced={key: n for key, n in after.unpriced.items() if n != before.unpriced.get(key)},
        allowance=after.allowance,
    )
