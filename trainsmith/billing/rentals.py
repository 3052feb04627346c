"""Our rented pods as the ledger has them: who pays for each, and how far ahead it is reserved.

The rule: a pod's deadline is never later than what is reserved for it, less a margin.
"""

import hmac
import secrets
import time
from typing import Any

from trainsmith.billing.ledger import Books, Hold, Meter, ledger_of
from trainsmith.config import RunConfig, RunpodConfig
from trainsmith.errors import OverBudget, PodLost
from trainsmith.records import Record
from trainsmith.references import Lease
from trainsmith.runs import Run
from trainsmith.store import Slot, Store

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


def margin(terms: RunpodConfig) -> float:
    """Time for a watchdog to act, and for a new pod to show in Runpod's list."""
    return 3 * terms.poll_seconds


def lease_span(config: RunConfig) -> float:
    """The longest that one job and its eval may keep a pod, and then its watchdog's wait."""
    waits, terms = config.prime_rl, config.runpod
    host = waits.start_seconds + waits.stall_seconds if config.compute.engine == "prime-rl" else 0
    work = host + (config.job.max_seconds or 0) + terms.eval_seconds
    return work + terms.watchdog_seconds + margin(terms)


def rentals(books: Books) -> dict[str, tuple[Hold, Meter]]:
    return {name: (hold, hold.meter) for name, hold in books.holds.items() if hold.meter}


def meter_of(books: Books, name: str) -> Meter | None:
    return books.holds[name].meter if name in books.holds else None


def reserve_pod(books: Books, name: str, run: Run, meter: Meter, purpose: str) -> None:
    usd = meter.cost(meter.until)
    hold = Hold(run=run.name, account=run.account, provider="runpod", usd=usd, meter=meter)
    books.reserve(name, hold, run.config.budget.usd, purpose)


def amend(books: Books, name: str, **fields: Any) -> Meter | None:
    """Change what costs nothing. None if the pod's hold is settled."""
    meter = meter_of(books, name)
    if meter:
        meter = meter.model_copy(update=fields)
        books.holds[name] = books.holds[name].model_copy(update={"meter": meter})
    return meter


def fund_lease(run: Run, lease: Lease) -> None:
    """Reserve a job's worst case before it starts, so that the cap never cuts one short.

    From now on `run` pays for the pod, its idle time after the job included.
    """

    def fund(books: Books) -> None:
        meter, now = meter_of(books, lease.pod), time.time()
        if meter is None or meter.closing or meter.lease > lease.number:
            raise PodLost(f"{lease.pod} was deleted, or serves a later lease")
        if meter.lease == lease.number:
            return
        until = max(now + lease_span(run.config), meter.deadline + margin(run.config.runpod))
        funded = meter.model_copy(update={"until": until, "lease": lease.number})
        own = books.holds[lease.pod].account == run.account
        if not own:
            books.settle(lease.pod, meter.cost(now))
            funded = funded.model_copy(update={"since": now})
        try:
            reserve_pod(books, lease.pod, run, funded, "a job")
        except OverBudget as error:
            # Giving the pod up frees its reservation, so the run goes on with fewer.
            raise PodLost(f"{lease.pod} is given up: {error}") if own else error from None

    ledger_of(run.store).change(fund)
