"""Deletes the rented pods that nobody will come back for. A Schedule starts it."""

from temporalio import workflow

from activities.rentals import RentalActivities
from trainsmith.runs.messages import RetryConfig
from workflows.calls import call


@workflow.defn
class PodReaper:
    """Sweeps once for abandoned pods."""

    @workflow.run
    async def run(self) -> list[str]:
        """Return the names of the pods that were deleted."""
        # The next turn of the Schedule is the retry.
        return await call(RentalActivities.reap_pods, None, "pool", RetryConfig(attempts=1))
