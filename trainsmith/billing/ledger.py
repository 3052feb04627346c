"""The money ledger of a store: what each run has spent, and what it has reserved.

It is a numbered log in which each entry is put if absent. So of two workers that reserve at once,
on any machines, the second sees the first's reservation before its own is taken.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from trainsmith.billing.prices import Provider
from trainsmith.errors import OverBudget, StoreError
from trainsmith.runs.fence import FencedStore
from trainsmith.runs.records import Tokens
from trainsmith.store import Slot, Store
from trainsmith.types import Frozen, Record

T = TypeVar("T")
Spent = dict[Provider, float]

# Every so many entries one holds all of the books, so that a new reader starts near the end.
_ENTRIES_PER_SUMMARY = 25


class Meter(Frozen):
    """A pod, from before it is asked for until it is gone. Times are seconds since the epoch.

    `asked` is set while a create call may have made it, and `pod_id` once one has. If it exists,
    Runpod lists it by `listed_by`. The payer pays from `since` and has reserved up to `until`.
    The pod deletes itself within `grace` seconds of `deadline`, unless it was lost at `lost`.
    `user` is the workflow that it was last bought or leased for. A `trial` pod gets no job.
    """

    pool: str | None
    gpu: str
    usd_per_hour: float
    since: float
    until: float
    deadline: float
    grace: float
    listed_by: float
    asked: float | None = None
    pod_id: str | None = None
    admitted: bool = False
    lease: int = 0
    silent_since: float | None = None
    lost: float | None = None
    closing: bool = False
    user: str = ""
    trial: bool = False

    def cost(self, end: float) -> float:
        return max(0.0, end - self.since) * self.usd_per_hour / 3600

    def cost_if_gone(self, now: float) -> float:
        """The most that it can have cost, if it ended without our doing."""
        return self.cost(self.lost or min(now, self.deadline + self.grace))


class Request(Frozen):
    """A request to the agent's provider: its most tokens, who waits for it, and until when."""

    tokens: Tokens
    host: str
    pid: int
    until: float


class Hold(Frozen):
    """Money set aside for work under way: `usd` is its worst case."""

    run: str
    account: str
    provider: Provider
    usd: float
    meter: Meter | None = None
    request: Request | None = None


@dataclass
class Books:
    """By account. `unpriced` tokens were used while no price was known, and are not in `spent`.

    `allowance` is what workflows' input may still give out as caps.
    """

    spent: dict[str, Spent] = field(default_factory=dict)
    holds: dict[str, Hold] = field(default_factory=dict)
    unpriced: dict[str, Tokens] = field(default_factory=dict)
    allowance: float = 0.0

    def settled(self, account: str) -> float:
        return sum(self.spent.get(account, {}).values())

    def reserved(self, account: str) -> float:
        return sum(hold.usd for hold in self.holds.values() if hold.account == account)

    def reserve(self, name: str, hold: Hold, cap: float | None, purpose: str) -> None:
        """Set or replace a hold. Only what it adds is held to the cap."""
        old = self.holds.get(name)
        more = hold.usd - (old.usd if old and old.account == hold.account else 0)
        spent, reserved = self.settled(hold.account), self.reserved(hold.account)
        if cap is not None and more > 0 and spent + reserved + more > cap:
            raise OverBudget(
                f"{purpose} may cost ${more:,.2f}, and of the cap of ${cap:,.2f}, "
                f"${spent:,.2f} is spent and ${reserved:,.2f} reserved"
            )
        self.holds[name] = hold

    def settle(self, name: str, usd: float | None = None) -> None:
        """Replace a hold by what was spent; by its worst case if that is not known."""
        if hold := self.holds.pop(name, None):
            self.charge(hold.account, hold.provider, hold.usd if usd is None else usd)

    def settle_request(self, name: str, tokens: Tokens, usd: float | None) -> None:
        if usd is None and (hold := self.holds.get(name)):
            self.unpriced[hold.account] += tokens
        self.settle(name, usd or 0.0)

    def charge(self, account: str, provider: Provider, usd: float) -> None:
        before = self.spent.get(account, {})
        self.spent[account] = before | {provider: before.get(provider, 0.0) + usd}

    def copy(self) -> "Books":
        return Books(dict(self.spent), dict(self.holds), dict(self.unpriced), self.allowance)


class _Entry(Record):
    """What changed. A hold that is null was settled."""

    spent: dict[str, Spent]
    holds: dict[str, Hold | None]
    unpriced: dict[str, Tokens] = {}
    allowance: float = 0.0


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._books = Books()
        self._length: int | None = None

    def read(self) -> Books:
        with self._lock:
            self._catch_up()
            return self._books.copy()

    def best_known(self) -> Books:
        """As last read, if the store is out of reach."""
        with suppress(OSError, StoreError):
            return self.read()
        return self._books.copy()

    def change(self, edit: Callable[[Books], T]) -> T:
        """All of `edit` takes effect or none. It is called again if another writer came first."""
        with self._lock:
            while True:
                number = self._catch_up()
                books = self._books.copy()
                result = edit(books)
                if books == self._books:
                    return result
                before = self._books if number % _ENTRIES_PER_SUMMARY else Books()
                if self._slot(number).claim(_difference(before, books)):
                    self._books, self._length = books, number + 1
                    return result

    def _catch_up(self) -> int:
        if self._length is None:
            self._length = self._last_summary()
        while entry := self._slot(self._length).find():
            books = self._books if self._length % _ENTRIES_PER_SUMMARY else Books()
            holds = {name: hold for name, hold in (books.holds | entry.holds).items() if hold}
            spent, unpriced = books.spent | entry.spent, books.unpriced | entry.unpriced
            self._books = Books(spent, holds, unpriced, entry.allowance)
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
    """One for each process, so that its threads take turns and do not race in the store."""
    while isinstance(store, FencedStore):
        store = store.store
    return _ledgers.setdefault(store, Ledger(store))


def _difference(before: Books, after: Books) -> _Entry:
    names = sorted(before.holds.keys() | after.holds.keys())
    return _Entry(
        spent={key: usd for key, usd in after.spent.items() if usd != before.spent.get(key)},
        holds={n: after.holds.get(n) for n in names if after.holds.get(n) != before.holds.get(n)},
        unpriced={key: n for key, n in after.unpriced.items() if n != before.unpriced.get(key)},
        allowance=after.allowance,
    )
