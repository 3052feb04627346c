"""Keeps rented pods alive for as long as they are paid for, and finds those that must go."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from trainsmith.billing.ledger import Books, Hold, Meter, ledger_of
from trainsmith.billing.rentals import amend, margin, meter_of, rentals, reserve_pod
from trainsmith.compute import address
from trainsmith.compute.runpod.api import Unreachable, runpod_api
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.config import RunpodConfig
from trainsmith.errors import OverBudget, TrainsmithError
from trainsmith.references import Survey
from trainsmith.runner.client import RunnerClient
from trainsmith.runs import Run
from trainsmith.store import Store


def tend(store: Store, pool: str | None, terms: RunpodConfig, names: list[str]) -> Survey:
    """Move the deadline of each of `names`, as far as its payer can afford."""
    ledger = ledger_of(store)
    known = rentals(ledger.read())
    living = {name: known[name] for name in names if name in known and not known[name][1].closing}
    payers = {run: Run(store, run) for run in {hold.run for hold, _ in living.values()}}
    wanted = time.time() + terms.watchdog_seconds
    allowed = ledger.change(
        lambda books: {name: _afford(books, name, payers, wanted, terms) for name in living}
    )

    def tell(name: str) -> bool:
        if (pod := address(store, name).find()) is None:
            return False
        with RunnerClient(pod) as runner:
            return runner.set_deadline(allowed[name] - time.time())

    with ThreadPoolExecutor(max(1, len(living))) as threads:
        heard = dict(zip(living, threads.map(tell, living), strict=True))
    asked, online, listed = time.time(), True, None
    if not all(heard.values()):
        try:
            listed = {pod.id for pod in runpod_api().pods(asked) if not pod.stopped}
        except (OSError, TrainsmithError) as error:
            online = not isinstance(error, Unreachable)

    def note(books: Books, name: str) -> bool:
        """Whether the pod is of any more use."""
        meter, now = meter_of(books, name), time.time()
        if meter is None:
            return False
        if heard[name]:
            amend(books, name, deadline=allowed[name], silent_since=None, lost=None)
            return allowed[name] > now + 2 * terms.poll_seconds
        silent_since = meter.silent_since or asked
        amend(books, name, silent_since=silent_since if online else None)
        if listed is None or now > meter.deadline:
            return now < meter.deadline
        if meter.pod_id not in listed:
            amend(books, name, lost=silent_since)
        return meter.pod_id in listed and now - silent_since < terms.watchdog_seconds / 3

    useful = ledger.change(lambda books: {name for name in living if note(books, name)})
    return Survey(
        gone=[name for name in names if name not in useful],
        recorded=[name for name, (_, meter) in known.items() if meter.pool == pool],
    )


def _afford(
    books: Books, name: str, payers: dict[str, Run], deadline: float, terms: RunpodConfig
) -> float:
    """The latest deadline, up to the one wanted, that is reserved for."""
    hold, meter = rentals(books).get(name, (None, None))
    if hold is None or meter is None:
        return deadline
    until = deadline + margin(terms)
    if meter.until < until and hold.run in payers:
        with suppress(OverBudget):
            longer = meter.model_copy(update={"until": until})
            reserve_pod(books, name, payers[hold.run], longer, "a pod's time")
            return deadline
    return min(deadline, meter.until - margin(terms))


def abandoned(store: Store, is_gone: Callable[[Hold, Meter], bool]) -> list[str]:
    """Pods that nobody will come back for. `is_gone` tells whether their workflows have ended."""
    return [
        name
        for name, (hold, meter) in rentals(ledger_of(store).read()).items()
        if meter.closing or time.time() > meter.deadline or is_gone(hold, meter)
    ]


def reap(store: Store, names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Delete `names` and every stray. Returns what went, and what is left with the cause."""
    fleet = Fleet(store)
    left = fleet.delete_all(names)
    deleted = [name for name in names if name not in left]
    for stray in fleet.strays():
        try:
            deleted += [stray.name] if runpod_api().delete(stray.id) else []
        except (OSError, TrainsmithError) as error:
            left[stray.name] = str(error)
    return deleted, left
