"""Whose workers may do a run's work."""

import pytest

from activities.access import Access
from tests.support.policies import ON_TINKER
from trainsmith.errors import Declined, Unattended
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.presence import Presence, be_present

NAMING, ANOTHER_RUN = {"run": "own"}, {"run": "other"}
ELSEWHERE = {"home": "another"}


@pytest.mark.parametrize(
    ("present", "command", "worker"),
    [
        (ANOTHER_RUN, Unattended, Unattended),
        (NAMING, None, None),
        (NAMING | ELSEWHERE, Declined, None),
        (NAMING | {"server": "another"}, Unattended, Unattended),
        (NAMING | {"only": "a/s000-g00-e01"}, Unattended, Unattended),
        (NAMING | {"only": "a/s000-g00-e00"}, None, None),
        ({}, None, None),
        (ELSEWHERE, Declined, None),
        ({"queues": ("pool",)}, Unattended, Unattended),
    ],
)
def test_a_paid_run_is_worked_on_only_for_somebody(home, present, command, worker):
    def refusal(standing):
        try:
            Access(home, home.store, "s", standing).refuse_unless_serving(run, "a/s000-g00-e00")
        except Declined as error:
            return type(error)
        return None

    run = create_or_resume(home.store, ON_TINKER, "a")
    fields = {"home": home.mark, "host": "h", "server": "s", "route": "r"} | present
    with be_present(
        home, Presence(**fields | ({"run": run.uid} if "own" in fields.values() else {}))
    ):
        assert (refusal(standing=False), refusal(standing=True)) == (command, worker)
    assert refusal(standing=False) is Unattended
