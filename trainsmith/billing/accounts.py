"""Brings a run's account in the ledger up to date, before anything is held against its cap."""

import os
import socket
import time

from trainsmith.billing.ledger import Books, Request
from trainsmith.billing.prices import agent_provider, cost
from trainsmith.runs.records import Tokens, TrainingPass
from trainsmith.runs.run import Run
from trainsmith.store import Slot
from trainsmith.utils.processes import is_alive


def own_request(tokens: Tokens, seconds: float) -> Request:
    """One that this process makes now, and waits for no longer than `seconds`."""
    host = socket.gethostname()
    return Request(tokens=tokens, host=host, pid=os.getpid(), until=time.time() + seconds)


def bring_up_to_date(books: Books, run: Run) -> None:
    """Charges lost requests their worst case, and prices the tokens that had no price."""
    account, provider = run.account, agent_provider(run.config)
    if provider is None:
        return
    if account not in books.unpriced:
        books.unpriced[account] = used = _stored_usage(run)
        if (usd := cost(run.config, used)) is not None:
            # Format 1 charged these tokens only while the run had a cap.
            charged = books.spent.get(account, {}).get(provider, 0.0)
            books.charge(account, provider, max(0.0, usd - charged))
            books.unpriced[account] = Tokens()
    for name, hold in list(books.holds.items()):
        if hold.account != account or hold.meter:
            continue
        if hold.request is None:
            books.settle(name)
            continue
        usd = hold.usd or cost(run.config, hold.request.tokens)
        books.holds[name] = hold.model_copy(update={"usd": usd or 0.0})
        if _is_lost(hold.request):
            books.settle_request(name, hold.request.tokens, usd)
    if (usd := cost(run.config, books.unpriced[account])) is not None:
        books.charge(account, provider, usd)
        books.unpriced[account] = Tokens()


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
