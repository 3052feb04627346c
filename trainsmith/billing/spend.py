"""What a run has spent, for its status, its report and its trackers."""

import time
from dataclasses import dataclass

from trainsmith.billing.budget import bring_up_to_date
from trainsmith.billing.ledger import ledger_of
from trainsmith.billing.prices import agent_provider, cost
from trainsmith.runs.records import Tokens
from trainsmith.runs.run import Run


@dataclass(frozen=True)
class Spend:
    """What a run has spent with each provider, in US dollars, and None where a price is unknown.

    Work under way may yet add `reserved`. `pods` is the number of its pods that may be billing now.
    """

    tinker: float | None = 0.0
    endpoint: float | None = 0.0
    runpod: float = 0.0
    reserved: float = 0.0
    pods: int = 0

    @property
    def total(self) -> float | None:
        """The sum over providers, or None if a price is unknown."""
        if self.tinker is None or self.endpoint is None:
            return None
        return self.tinker + self.endpoint + self.runpod


def spend(run: Run) -> Spend:
    """What the run has spent so far, with the time that its running pods have used."""
    if not run.config.is_paid and run.account == run.uid:
        return Spend()
    balances, now = ledger_of(run.store).read(), time.time()
    bring_up_to_date(balances, run)
    settled = balances.spent.get(run.account, {})
    own = (each for each in balances.reservations.values() if each.account == run.account)
    pods = [(each.usd, each.meter) for each in own if each.meter and each.meter.pod_id]
    # A pod that nobody looks after deletes itself at its deadline.
    running = [min(usd, meter.cost_if_gone(now)) for usd, meter in pods]
    unpriced = agent_provider(run.config) if cost(run.config, Tokens()) is None else None
    return Spend(
        tinker=None if unpriced == "tinker" else settled.get("tinker", 0.0),
        endpoint=None if unpriced == "endpoint" else settled.get("endpoint", 0.0),
        runpod=settled.get("runpod", 0.0) + sum(running),
        reserved=balances.reserved(run.account) - sum(running),
        pods=sum(now < meter.deadline + meter.grace for _, meter in pods),
    )
