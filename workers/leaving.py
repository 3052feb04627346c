"""What a command does about its rented pods as it leaves."""

import sys
from contextlib import suppress

from trainsmith.billing.rentals import Rental, Rentals
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import TrainsmithError
from trainsmith.runs.presence import Attendance, attendance
from trainsmith.store.home import Home
from workers.claims import Errand

_DELETE_SECONDS = 30


def delete_own_pods(home: Home, server: str, errand: Errand) -> None:
    """Those that this process was there for, and that no other will look after."""
    if not server:
        return
    store, present = home.store, Attendance([])
    with suppress(OSError, TrainsmithError):
        present = attendance(home).on(server)

    def is_left_behind(rental: Rental) -> bool:
        meter = rental.meter
        if not (meter.pool or "").endswith(f"@{server}"):
            return False
        if errand.run and rental.account != errand.run.account:
            return False
        if errand.only not in {None, meter.user}:
            return False
        with suppress(OSError, TrainsmithError):
            return not ((run := rental.payer(store)) and present.attends(run, meter.user))
        return True

    pods = Rentals(store).best_known().items()
    if names := [name for name, rental in pods if is_left_behind(rental)]:
        # The terminal may be gone, and be the reason that we are leaving.
        with suppress(OSError):
            print(f"Deleting the rented pods: {len(names)}.", file=sys.stderr, flush=True)
    Fleet(store).delete_or_raise(names, _DELETE_SECONDS)
