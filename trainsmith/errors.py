"""Every error that trainsmith raises on purpose."""

from collections.abc import Callable


class TrainsmithError(Exception):
    """The base of all our errors. Its message is written for the user."""


class UsageError(TrainsmithError):
    """A setting, name or file that the user gave is wrong. Trying again cannot help."""


class StoreError(TrainsmithError):
    """A stored record is missing, damaged or from a newer release."""


class RecordDamaged(StoreError):
    """A stored record does not parse, or does not match its checksum."""


class Unmeasured(StoreError):
    """An untrained model's score is not in the store. It may be on its way."""


class Superseded(TrainsmithError):
    """The work is for a run that was removed or stopped, or that another workflow now drives."""


class Declined(TrainsmithError):
    """Another process serves the run, so this worker leaves the work to it."""


class Unattended(Declined):
    """The run costs money, and neither a command nor a `trainsmith worker` is there to serve it."""


class SandboxUnavailable(TrainsmithError):
    """This host cannot confine agent-written code."""


class PodLost(TrainsmithError):
    """The pod is gone, or now serves a later lease. Another pod can take the work."""


class PodDidNotStart(TrainsmithError):
    """A pod failed to boot. The message ends with the last lines of its log."""


class PodBroken(TrainsmithError):
    """A rented pod failed a job through no fault of the job's. It is not trusted with another."""


class NoCapacity(TrainsmithError):
    """No pod can be had now. There may be one later."""


class OverBudget(TrainsmithError):
    """The worst case of some work does not fit under the run's cap, so it was not begun."""


class ProviderDown(TrainsmithError):
    """A provider serves nobody: a bad key, no credit, or no answer for as long as we retry.

    It stops the run and counts against no episode.
    """


class RequestRefused(TrainsmithError):
    """The agent's provider found fault with one request, and would do so again."""


class ProviderFailed(TrainsmithError):
    """The agent's provider took the work and lost it. Another try may succeed, and be billed."""


class Cancelled(TrainsmithError):
    """This attempt at the work must stop. Another attempt may pick it up."""


class Withdrawn(Cancelled):
    """The work itself was cancelled, so nobody will come back for it."""


# Long work calls this often. It raises Cancelled once the work is no longer wanted.
Interrupt = Callable[[], None]


def never_interrupt() -> None:
    """The `Interrupt` of work that cannot be cancelled."""


class JobFault(TrainsmithError):
    """The job's own fault, as opposed to the host's. `cause` is a short, stable name."""

    def __init__(
        self, cause: str, message: str, file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.message = message
        self.file = file
        self.line = line
