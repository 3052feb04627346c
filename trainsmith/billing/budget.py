"""Keeps a run under its cap: each request reserves its worst case first, and settles afterwards."""

import os
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainsmith.billing.ledger import Balances, Request, Reservation, ledger_of
from trainsmith.billing.prices import UNKNOWN_PRICES, agent_provider, cost
from trainsmith.config import RunConfig
from trainsmith.errors import UsageError
from trainsmith.runs.records import Tokens, TrainingPass
from trainsmith.runs.run import Run, open_ref
from trainsmith.store import Slot, Store
from trainsmith.utils.processes import is_alive


@dataclass
class Bill:
    """The tokens that a request is charged: its worst case, until the real ones are set."""

    tokens: Tokens

    def waive(self) -> None:
        """Charge nothing, as when the provider turned the request away."""
        self.tokens = Tokens()


def check_budget(config: RunConfig) -> None:
    """Raise UsageError if the run needs a cap and has none, or has one and lacks prices."""
    provider = agent_provider(config)
    if config.budget.usd is None:
        if config.preset == "cloud" or config.compute.is_rented or provider == "tinker":
            raise UsageError(
                "this run spends money and will not start without a cap. Give one in US dollars "
                "with --cap or budget.usd; `trainsmith plan` forecasts the cost"
            )
    elif cost(config, Tokens()) is None:
        raise UsageError(f"a cap cannot be kept with unknown prices: {UNKNOWN_PRICES[provider]}")


@contextmanager
def reserve(run: Run, worst: Tokens, purpose: str) -> Iterator[Bill]:
    """Reserve the `worst` case of one request to the agent's provider, and settle it on leaving.

    Raises OverBudget if that does not fit under the cap. Use it around each try, whether or not the
    run has a cap.
    """
    # Read again, since a resume may have changed the cap or the prices.
    run = open_ref(run.store, run.ref)
    config, name, bill = run.config, uuid.uuid4().hex[:16], Bill(worst)
    provider = agent_provider(config)
    assert provider, "a local agent makes no request"
    reservation = Reservation(
        run=run.name,
        account=run.account,
        provider=provider,
        usd=cost(config, worst) or 0.0,
        request=_own_request(worst, config.retry.patience_seconds),
    )

    def take(balances: Balances) -> None:
        bring_up_to_date(balances, run)
        balances.reserve(name, reservation, config.budget.usd, purpose)

    ledger_of(run.store).change(take)
    try:
        yield bill
    finally:
        settle(run, name, bill.tokens)


def settle(run: Run, name: str, tokens: Tokens) -> None:
    """Replace the reservation `name` by the price of `tokens`."""
    usd = cost(run.config, tokens)
    ledger_of(run.store).change(lambda balances: balances.settle_request(name, tokens, usd))


def allowance(store: Store) -> float:
    """The dollars that workflows' input may still give out as caps."""
    return ledger_of(store).read().allowance


def set_allowance(store: Store, usd: float) -> None:
    """Set the dollars that workflows' input may give out as caps."""
    ledger_of(store).change(lambda balances: setattr(balances, "allowance", usd))


def draw_on_allowance(store: Store, usd: float) -> None:
    """Take a new cap out of the allowance, or raise UsageError if too little is left."""

    def draw(balances: Balances) -> None:
        if not 0 < usd <= balances.allowance + 1e-9:
            raise UsageError(
                f"budget.usd: this run spends money, and the operator has allowed workflows' input "
                f"${balances.allowance:,.2f}. Allow more with `trainsmith allow --cap USD`"
            )
        balances.allowance = max(0.0, balances.allowance - usd)

    ledger_of(store).change(draw)


def _own_request(tokens: Tokens, seconds: float) -> Request:
    """A request that this process makes now, and waits for no longer than `seconds`."""
    host = socket.gethostname()
    return Request(tokens=tokens, host=host, pid=os.getpid(), until=time.time() + seconds)


def bring_up_to_date(balances: Balances, run: Run) -> None:
    """Charge the run's lost requests their worst case, and price the tokens that had no price.

    It is called before anything is checked against the cap.
    """
    account, provider = run.account, agent_provider(run.config)
    if provider is None:
        return
    if account not in balances.unpriced:
        balances.unpriced[account] = used = _stored_usage(run)
        if (usd := cost(run.config, used)) is not None:
            # Format 1 charged these tokens only while the run had a cap.
            charged = balances.spent.get(account, {}).get(provider, 0.0)
            balances.charge(account, provider, max(0.0, usd - charged))
            balances.unpriced[account] = Tokens()
    for name, reservation in list(balances.reservations.items()):
        if reservation.account != account or reservation.meter:
            continue
        if reservation.request is None:
            balances.settle(name)
            continue
        usd = reservation.usd or cost(run.config, reservation.request.tokens)
        balances.reservations[name] = reservation.model_copy(update={"usd": usd or 0.0})
        if _is_lost(reservation.request):
            balances.settle_request(name, reservation.request.tokens, usd)
    if (usd := cost(run.config, balances.unpriced[account])) is not None:
        balances.charge(account, provider, usd)
        balances.unpriced[account] = Tokens()


def _is_lost(request: Request) -> bool:
    """Whether nobody waits for it any more. It may have been served, and billed."""
    died = request.host == socket.gethostname() and not is_alive(request.pid)
    return died or time.time() > request.until


def _stored_usage(run: Run) -> Tokens:
    """What a run used before it had an account, with updates that were not adopted."""
    steps_done, tokens = run.steps_done, Tokens()
    for step in range(steps_done):
        if diagnostics := run.update(step).read().diagnostics:
            tokens += diagnostics.tokens
    begun = range(run.steps_begun)
    held_out = (episode for step in begun for episode in run.held_out(step))
    for episode in (*(each for step in begun[steps_done:] for each in run.step(step)), *held_out):
        tokens += episode.usage().tokens
    passes = (Slot(run.store, key, TrainingPass) for key in run.store.keys(f"{run.folder}/passes"))
    return tokens.model_copy(update={"trained": sum(slot.read().tokens for slot in passes)})
