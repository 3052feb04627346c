"""A run's cap: each piece of paid work reserves its worst case first, and settles afterwards."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainsmith.billing.ledger import Books, Hold, ledger_of
from trainsmith.billing.spend import agent_spend, cost
from trainsmith.config import RunConfig
from trainsmith.errors import RequestRefused, UsageError
from trainsmith.records import Tokens
from trainsmith.runs import Run

UNKNOWN_PRICES = (
    "set tinker.prefill_price, tinker.sample_price and tinker.train_price from Tinker's price list"
)


@dataclass(frozen=True)
class Spend:
    """In US dollars. `reserved` is what work under way may yet add. `tinker` may be unknown."""

    tinker: float | None
    runpod: float = 0.0
    reserved: float = 0.0
    pods: int = 0

    @property
    def total(self) -> float | None:
        return None if self.tinker is None else self.tinker + self.runpod


def check_budget(config: RunConfig) -> None:
    if config.budget.usd is None:
        if config.preset == "cloud" or config.compute.provider == "runpod":
            raise UsageError(
                "this run spends money and will not start without a cap. Give one in US dollars "
                "with --cap or budget.usd; `trainsmith plan` forecasts the cost"
            )
    elif config.agent.policy == "tinker" and cost(config, Tokens()) is None:
        raise UsageError(f"a cap cannot be kept with unknown prices: {UNKNOWN_PRICES}")


def spend(run: Run) -> Spend:
    if run.config.budget.usd is None:
        return Spend(agent_spend(run))
    books, now = ledger_of(run.store).read(), time.time()
    settled = books.spent.get(run.account, {})
    # No further than the reservation: by then an unattended pod has deleted itself.
    running = [
        min(hold.usd, hold.meter.cost(now))
        for hold in books.holds.values()
        if hold.account == run.account and hold.meter and hold.meter.pod_id
    ]
    return Spend(
        tinker=settled.get("tinker", 0.0),
        runpod=settled.get("runpod", 0.0) + sum(running),
        reserved=books.reserved(run.account) - sum(running),
        pods=len(running),
    )


def open_account(run: Run) -> None:
    """Called between steps, when no request is in flight."""
    if run.config.budget.usd is None:
        return
    ledger = ledger_of(run.store)
    known = "tinker" in ledger.read().spent.get(run.account, {})
    # A run may be given its cap halfway.
    earlier = 0.0 if known else agent_spend(run) or 0.0

    def open_(books: Books) -> None:
        if "tinker" not in books.spent.get(run.account, {}):
            books.charge(run.account, "tinker", earlier)
        for name, hold in list(books.holds.items()):
            # A killed worker's request may have been served, and billed.
            if hold.account == run.account and hold.provider == "tinker":
                books.settle(name)

    ledger.change(open_)


@contextmanager
def billed(run: Run, worst: Tokens, purpose: str) -> Iterator[Callable[[Tokens], None]]:
    """Around a request to Tinker. Tell it the tokens used, or the worst case is charged."""
    cap, used = run.config.budget.usd, [worst]
    if cap is None or run.config.agent.policy != "tinker":
        yield used.append
        return
    ledger, name = ledger_of(run.store), uuid.uuid4().hex[:16]
    usd = cost(run.config, worst) or 0.0
    hold = Hold(run=run.name, account=run.account, provider="tinker", usd=usd)
    ledger.change(lambda books: books.reserve(name, hold, cap, purpose))
    try:
        yield used.append
    except RequestRefused:
        used.append(Tokens())
        raise
    finally:
        ledger.change(lambda books: books.settle(name, cost(run.config, used[-1])))
