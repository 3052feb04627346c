from contextvars import copy_context

import pytest

from trainsmith.errors import Cancelled, ProviderDown
from trainsmith.store.retry import current_interrupt, with_retries


def fail():
    raise OSError("the disk is full")


@pytest.mark.parametrize(
    ("seconds", "pauses"), [(0, []), (12, [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5])]
)
def test_pauses_double_until_the_time_is_up(monkeypatch, seconds, pauses):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    with pytest.raises(ProviderDown, match=f"failed for {sum(pauses):.0f} s: the disk is full"):
        with_retries(fail, seconds)
    assert slept == pytest.approx(pauses)


def test_an_interrupt_ends_the_wait():
    def interrupt():
        raise Cancelled

    context = copy_context()
    context.run(current_interrupt.set, interrupt)
    with pytest.raises(Cancelled):
        context.run(with_retries, fail)
