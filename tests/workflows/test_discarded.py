"""Python closes the coroutines of a stopped worker's workflows whenever it collects them."""

import asyncio
from types import SimpleNamespace

import pytest

from workflows import leasing, outer_loop

PLAN = SimpleNamespace(
    name="run", retry=SimpleNamespace(attempts=1), compute=SimpleNamespace(pods=1)
)


async def _wait(*_):
    await asyncio.sleep(0)


def _episode(monkeypatch, clean_up):
    monkeypatch.setattr(leasing.workflow, "uuid4", lambda: "ticket")
    monkeypatch.setattr(leasing.Leases, "_wait_for", _wait)
    monkeypatch.setattr(leasing, "_tell_pool", clean_up)
    monkeypatch.setattr(leasing.Leases, "_request", lambda *_: None)
    return leasing.Leases(PLAN).on_a_pod(_wait)


def _ending_run(monkeypatch, clean_up):
    monkeypatch.setattr(outer_loop, "call", _wait)
    monkeypatch.setattr(outer_loop, "_release_pods", clean_up)
    return outer_loop._end(PLAN, None)


@pytest.mark.parametrize("begin", [_episode, _ending_run])
def test_pods_are_given_back_on_a_cancel_but_not_on_a_discard(monkeypatch, begin):
    commands = []

    async def clean_up(*arguments):
        commands.append(arguments)

    discarded, cancelled = begin(monkeypatch, clean_up), begin(monkeypatch, clean_up)
    discarded.send(None)
    cancelled.send(None)

    discarded.close()
    assert commands == []
    with pytest.raises(asyncio.CancelledError):
        cancelled.throw(asyncio.CancelledError())
    assert len(commands) == 1
