"""A run's cap: each request to a provider reserves its worst case first, and settles afterwards."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainsmith.billing.accounts import bring_up_to_date, own_request
from trainsmith.billing.ledger import Books, Hold, ledger_of
from trainsmith.billing.prices import UNKNOWN_PRICES, agent_provider, cost
from trainsmith.config import RunConfig
from trainsmith.errors import UsageError
from trainsmith.runs.records import Tokens
from trainsmith.runs.run import Run, open_ref
from trainsmith.store import Store


@dataclass
class Bill:
    """The tokens that a request is charged when it ends: its worst case, until it says better."""

    tokens: Tokens

    def waive(self) -> None:
        """The provider turned the request away."""
        self.tokens = Tokens()


def check_budget(config: RunConfig) -> None:
    provider = agent_provider(config)
    if config.budget.usd is None:
        if config.preset == "cloud" or config.compute.provider == "runpod" or provider == "tinker":
            raise UsageError(
                "this run spends money and will not start without a cap. Give one in US dollars "
                "with --cap or budget.usd; `trainsmith plan` forecasts the cost"
            )
    elif cost(config, Tokens()) is None:
        raise UsageError(f"a cap cannot be kept with unknown prices: {UNKNOWN_PRICES[provider]}")


@contextmanager
def reserve(run: Run, worst: Tokens, purpose: str) -> Iterator[Bill]:
    """Around each try at a request to the agent's provider, whether or not the run has a cap."""
    # Read again, since a resume may have changed the cap or the prices.
    run = open_ref(run.store, run.ref)
    config, name, bill = run.config, uuid.uuid4().hex[:16], Bill(worst)
    provider = agent_provider(config)
    assert provider, "a local agent makes no request"
    hold = Hold(
        run=run.name,
        account=run.account,
        provider=provider,
        usd=cost(config, worst) or 0.0,
        request=own_request(worst, config.retry.patience_seconds),
    )

    def take(books: Books) -> None:
        bring_up_to_date(books, run)
        books.reserve(name, hold, config.budget.usd, purpose)

    ledger_of(run.store).change(take)
    try:
        yield bill
    finally:
        settle(run, name, bill.tokens)


def settle(run: Run, name: str, tokens: Tokens) -> None:
    usd = cost(run.config, tokens)
    ledger_of(run.store).change(lambda books: books.settle_request(name, tokens, usd))


def allowance(store: Store) -> float:
    """The dollars that workflows' input may still give out as caps."""
    return ledger_of(store).read().allowance


def set_allowance(store: Store, usd: float) -> None:
    ledger_of(store).change(lambda books: setattr(books, "allowance", usd))


def draw_on_allowance(store: Store, usd: float) -> None:
    def draw(books: Books) -> None:
        if not 0 < usd <= books.allowance + 1e-9:
            raise UsageError(
                f"budget.usd: this run spends money, and the operator has allowed workflows' input "
                f"${books.allowance:,.2f}. Allow more with `trainsmith allow --cap USD`"
            )
        books.allowance = max(0.0, books.allowance - usd)

    ledger_of(store).change(draw)
