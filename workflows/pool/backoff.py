"""When the pool may ask for another pod, after what became of the last ones."""

from temporalio import workflow

from trainsmith.runs.messages import BootFailures, PoolState
from workflows.calls import failed_with, root_cause


class Buying:
    def __init__(self, state: PoolState) -> None:
        self._compute, self._terms, self._retry = state.compute, state.runpod, state.retry
        self.setbacks = state.setbacks

    def allowed(self, pods: int, booting: int) -> int:
        """How many more may be asked for now."""
        setbacks = self.setbacks
        resting = workflow.time() < setbacks.not_before
        if self._terms is None:
            # After a failed boot, nothing new starts while there is a pod to wait for.
            return 0 if resting and (pods or booting) else self._compute.pods
        if resting or setbacks.stopped_by:
            return 0
        # One at a time after a setback, so that a bad image or an empty market costs one try.
        return max(0, 1 - booting) if setbacks.cautious else self._compute.pods

    def succeeded(self) -> None:
        if self._terms:
            self.setbacks = BootFailures()

    def failed(self, error: BaseException) -> None:
        now, cause, terms = workflow.time(), root_cause(error), self._terms
        if terms is None:
            self._note(not_before=now + self._compute.lease_seconds)
            return
        self._note(not_before=now + terms.poll_seconds, cautious=True)
        if failed_with(error, "NoCapacity"):
            self._note(dry_since=(since := self.setbacks.dry_since or now))
            if now - since > self._retry.patience_seconds:
                self._note(stopped_by=f"{cause}, for longer than retry.patience_seconds")
        elif failed_with(error, "ProviderDown") or failed_with(error, "UsageError"):
            self._note(stopped_by=cause)
        elif not (failed_with(error, "OverBudget") or failed_with(error, "PodLost")):
            self._note(failed_boots=(count := self.setbacks.failed_boots + 1), dry_since=None)
            if count >= terms.max_boot_failures:
                self._note(stopped_by=f"{count} pods in a row did not start. The last was {cause}")

    def _note(self, **fields: object) -> None:
        self.setbacks = self.setbacks.model_copy(update=fields)
