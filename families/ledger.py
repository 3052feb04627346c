"""Stateful accounts: every posting changes the books, so order and repeats both matter."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from typing_extensions import override

from families.variety import PEOPLE, pair
from trainsmith import CallTool, Family, Item, Level, Task, ToolSpec

TOOL_NAMES = (
    ("deposit", "withdraw", "balance", "transfer"),
    ("credit", "debit", "statement", "wire"),
    ("pay_in", "pay_out", "funds", "remit"),
    ("top_up", "charge", "holdings", "move"),
)
OPENINGS = ("Post to", "For", "Update", "Settle")
DEPOSIT, WITHDRAW, BALANCE, TRANSFER = range(4)
DECLINED = "declined"

Kind = Literal["gain", "lose", "send", "send half", "fee or bonus"]
Post = Callable[[int, dict[str, Any]], str]


class Entry(NamedTuple):
    """One instruction of an item, which takes one or two tool calls."""

    kind: Kind
    account: str
    amount: int
    other: str = ""
    threshold: int = 0

    def __str__(self) -> str:
        account, amount, other = self.account, self.amount, self.other
        return {
            "gain": f"{account} gains {amount}",
            "lose": f"{account} spends {amount}",
            "send": f"{account} sends {amount} to {other}, and if that is declined gains {amount}",
            "send half": f"{account} sends half of the balance, rounded down, to {other}",
            "fee or bonus": f"{account} spends {amount} if the balance is over {self.threshold}, "
            f"and otherwise gains {amount}",
        }[self.kind]

    def carry_out(self, post: Post) -> str:
        """Make the entry's calls, and return the last result."""
        own = {"account": self.account}
        given = own | {"amount": self.amount}
        if self.kind == "send":
            result = post(TRANSFER, given | {"to": self.other})
            return post(DEPOSIT, given) if result == DECLINED else result
        if self.kind == "send half":
            return post(TRANSFER, own | {"to": self.other, "amount": int(post(BALANCE, own)) // 2})
        if self.kind == "fee or bonus":
            return post(WITHDRAW if int(post(BALANCE, own)) > self.threshold else DEPOSIT, given)
        return post(DEPOSIT if self.kind == "gain" else WITHDRAW, given)


def _post(books: dict[str, int], tool: int, arguments: dict[str, Any]) -> str:
    account, amount = arguments["account"], arguments.get("amount", 0)
    if account not in books or arguments.get("to", account) not in books:
        raise ValueError("unknown account")
    if not 0 <= amount <= 1_000_000:
        raise ValueError("bad amount")
    if tool != DEPOSIT and amount > books[account]:
        return DECLINED
    books[account] += amount if tool == DEPOSIT else -amount
    if tool == TRANSFER:
        books[arguments["to"]] += amount
    return str(books[account])


@dataclass(frozen=True)
class Ledger(Task):
    """Posting entries to accounts. With one account, the last posting gives the answer."""

    tool_names: tuple[str, ...]
    opening: str
    depth: tuple[int, int]
    accounts: int
    amounts: range
    balances: range

    @property
    @override
    def description(self) -> str:
        low, high = self.depth
        books = "one account" if self.accounts == 1 else f"{self.accounts} accounts"
        return (
            f"Post {low} to {high} entries of up to {self.amounts[-1]} to {books}, in order and "
            "once each. Reply with the closing balance alone."
        )

    @cached_property
    @override
    def tools(self) -> list[ToolSpec]:
        posting = {"account": str, "amount": int}
        details: tuple[tuple[str, dict[str, type]], ...] = (
            ("Add to the account. Return its balance.", posting),
            (f"Take from the account. Return its balance, or {DECLINED}.", posting),
            ("Return the account's balance.", {"account": str}),
            (f"Move money. Return the sender's balance, or {DECLINED}.", posting | {"to": str}),
        )
        return [
            ToolSpec(name, *detail) for name, detail in zip(self.tool_names, details, strict=False)
        ]

    @property
    @override
    def max_calls(self) -> int:
        return self.depth[1] if self.accounts == 1 else 2 * self.depth[1] + 1

    @override
    def item(self, rng: random.Random) -> Item:
        names = rng.sample(PEOPLE[:16], self.accounts)
        books = {name: rng.choice(self.balances) for name in names}
        amounts = rng.sample(self.amounts, rng.randint(*self.depth))
        entries = [self._entry(rng, names, amount) for amount in amounts]
        closing, asked = dict(books), entries[-1].other or entries[-1].account
        for entry in entries:
            entry.carry_out(lambda tool, arguments: _post(closing, tool, arguments))
        world = {"entries": entries, "asked": asked, "closing": closing}
        return Item(self._question(entries, asked), str(closing[asked]), world, books)

    @override
    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        return _post(item.state, self.tool_names.index(name), arguments)

    @override
    def solve(self, item: Item, call: CallTool) -> str:
        def post(tool: int, arguments: dict[str, Any]) -> str:
            return call(self.tool_names[tool], arguments)

        results = [entry.carry_out(post) for entry in item.world["entries"]]
        last: str = results[-1]
        return last if self.accounts == 1 else post(BALANCE, {"account": item.world["asked"]})

    @override
    def score(self, item: Item, reply: str) -> float:
        """The books must be right too, so a balance worked out on the side earns nothing."""
        return super().score(item, reply) if item.state == item.world["closing"] else 0.0

    def _entry(self, rng: random.Random, names: Sequence[str], amount: int) -> Entry:
        if self.accounts == 1:
            return Entry(rng.choice(("gain", "lose")), names[0], amount)
        account, other = rng.sample(names, 2)
        kind: Kind = rng.choice(("gain", "lose", "send", "send", "send half", "fee or bonus"))
        sent_to = other if kind.startswith("send") else ""
        return Entry(kind, account, amount, sent_to, rng.choice(self.balances))

    def _question(self, entries: Sequence[Entry], asked: str) -> str:
        if self.accounts == 1:
            chain = "".join(f", {entry.kind} {entry.amount}" for entry in entries)
            return f"{self.opening} {asked}{chain}."
        return f"{self.opening} the books: {'; '.join(map(str, entries))}. What has {asked} now?"


def make_task(variant: int, level: Level) -> Ledger:
    """Make one variant. The full level has several accounts, transfers and conditions."""
    names, opening = pair(variant, TOOL_NAMES, OPENINGS)
    if level == "small":
        return Ledger(names[:2], opening, (3, 4), 1, range(2, 10 - variant % 3), range(30, 70))
    rng = random.Random(variant)
    depth, accounts = rng.choice(((3, 4), (3, 5), (4, 5))), rng.randint(3, 4)
    return Ledger(names, opening, depth, accounts, range(20, 400), range(100, 900))


family = Family("ledger", make_task, aim=0.242)
