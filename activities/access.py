"""Whether this worker may do an activity's work, and with what.

Whoever reaches Temporal can have any activity called with any argument. So an argument only names
work: settings come from the store, and the right to spend from who is present.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from activities.running import Work, in_thread
from trainsmith.errors import Declined, Superseded, Unattended
from trainsmith.loop.authority import allowed_weakening
from trainsmith.runs.presence import Attendance, attendance
from trainsmith.runs.run import Run, open_ref
from trainsmith.store import Store
from trainsmith.store.home import Home

T = TypeVar("T")


async def server_id(client: Client) -> str:
    """Return the id that tells a Temporal server from others, by whatever address it is reached."""
    asked = DescribeNamespaceRequest(namespace=client.namespace)
    return (await client.workflow_service.describe_namespace(asked)).namespace_info.id[:8]


@dataclass(frozen=True)
class Access:
    """A worker's right to work on runs.

    A `standing` worker, started by `up` or `worker`, works for any live command. Any other works
    only for the commands of its own `home`.
    """

    home: Home
    store: Store
    server: str
    standing: bool = False

    async def work_on(
        self,
        ref: str,
        function: Callable[[Run, Work], T],
        *,
        rerun: bool = False,
        stopping: bool = False,
    ) -> T:
        """Admit the run that `ref` names, and call `function` with it in a thread."""
        return await in_thread(
            lambda work: function(self.admit(ref, rerun=rerun, stopping=stopping), work)
        )

    def admit(
        self, ref: str, *, rerun: bool = False, stopping: bool = False, user: str = ""
    ) -> Run:
        """Return the run with the sandbox settings that hold for it now, or refuse to work on it.

        A `rerun` needs no running run. Work that is only `stopping` the run needs nobody to pay.
        `user` is the workflow that the work is for, if not the one that asks.
        """
        run, user = open_ref(self.store, ref), user or activity.info().workflow_id or ""
        present = self.present()
        self._refuse_if_superseded(run, rerun, stopping)
        self.refuse_unless_serving(run, user, stopping, present)
        without = tuple(sorted(present.without(run, user) | allowed_weakening(run)))
        sandbox = run.config.sandbox.model_copy(update={"without": without})
        run.config = run.config.model_copy(update={"sandbox": sandbox})
        return run

    def present(self) -> Attendance:
        """Return the live processes that use this store and server."""
        return attendance(self.home, self.store).on(self.server)

    def refuse_unless_serving(
        self, run: Run, user: str, stopping: bool = False, present: Attendance | None = None
    ) -> None:
        """Refuse a run that another process serves, and a paid run that no process attends."""
        present = present or self.present()
        if (present if self.standing else present.at(self.home)).attends(run, user):
            return
        if present.attends(run, user):
            raise Declined(f"another process serves {run.name}")
        if run.config.is_paid and not stopping:
            raise Unattended(f"{run.name} costs money, and waits for a command that names it")

    def _refuse_if_superseded(self, run: Run, rerun: bool, stopping: bool) -> None:
        status = run.current_status()
        running, driver = status.state == "running", status.driver
        if driver and driver.server != self.server and (running or not rerun):
            raise Superseded(f"{run.name} is now driven through another Temporal server")
        if not rerun and not (driver and (running or stopping)):
            raise Superseded(f"{run.name} is not running; go on with `trainsmith resume`")
