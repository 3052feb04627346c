from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from trainsmith.billing.ledger import Ledger, Reservation
from trainsmith.errors import OverBudget, UsageError
from trainsmith.loop.setup import create_or_resume

ENDPOINT = {"agent.policy": "openai", "agent.train": False, "endpoint.url": "http://127.0.0.1:9"}
PRICED = {"agent.policy": "tinker"} | {
    f"tinker.{kind}_price": 1e6 for kind in ("prefill", "sample", "train")
}


def reservation(usd, account="a"):
    return Reservation(run=account, account=account, provider="tinker", usd=usd)


def test_writers_that_race_never_reserve_past_the_cap(home):
    def reserve(number):
        with suppress(OverBudget):
            Ledger(home.store).change(
                lambda balances: balances.reserve(str(number), reservation(1), 40, "it")
            )
            return str(number)

    with ThreadPoolExecutor(8) as threads:
        granted = set(threads.map(reserve, range(60))) - {None}
    assert (len(granted), set(Ledger(home.store).read().reservations)) == (40, granted)


def test_a_new_reader_starts_near_the_end_and_agrees(home, monkeypatch):
    writer, follower = Ledger(home.store), Ledger(home.store)
    for number in range(130):
        writer.change(
            lambda balances, n=number: balances.reserve(
                str(n), reservation(2, "ab"[n % 2]), None, ""
            )
        )
        if number % 3:
            writer.change(lambda balances, n=number: balances.settle(str(n), 0.5))
        assert follower.read() == writer.read()
    reads, get = [], home.store.get
    monkeypatch.setattr(home.store, "get", lambda key: reads.append(key) or get(key))
    assert Ledger(home.store).read() == writer.read()
    assert (writer.read().settled("a"), len(reads) < 35) == (0.5 * 43, True)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"preset": "cloud"}, "will not start without a cap"),
        ({"compute.provider": "runpod", "job.max_seconds": 9}, "will not start without a cap"),
        (PRICED, "will not start without a cap"),
        ({"preset": "cloud", "budget.usd": 5}, "unknown prices"),
        (ENDPOINT | {"budget.usd": 5}, "unknown prices: set endpoint.prefill_price"),
        ({"compute.provider": "runpod", "budget.usd": 5}, "job.max_seconds"),
        ({"budget.usd": 0}, "budget.usd"),
        (
            {"preset": "cloud", "budget.usd": 5, **PRICED, "job.base_models": ["/tmp"]},
            "cannot read",
        ),
    ],
)
def test_a_run_whose_cost_has_no_bound_is_refused_and_not_stored(home, settings, named):
    with pytest.raises(UsageError, match=named):
        create_or_resume(home.store, settings, "a")
    assert home.store.keys("runs") == []
