"""Says where in the job's own files something went wrong."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from trainsmith.errors import JobFault
from trainsmith.sandbox.guest import causes

MAX_MESSAGE_LENGTH = 400
Place = tuple[str, int | None]
_NOWHERE: Place = ("environment.py", None)


@dataclass(frozen=True)
class Locator:
    """Finds the innermost line that belongs to the job in `folder`."""

    folder: str

    def here(self, frame: FrameType | None = None) -> Place:
        """The job's line that is running now, or that led to `frame`."""
        return self._first(traceback.walk_stack(frame or sys._getframe()))

    def error(self, error: BaseException) -> Place:
        """The job's line at which an error arose."""
        if isinstance(error, SyntaxError) and (name := self.job_file(error.filename)):
            return name, error.lineno
        place = self._first(reversed(list(traceback.walk_tb(error.__traceback__))))
        return self.error(error.__cause__) if place == _NOWHERE and error.__cause__ else place

    def definition(self, function: object) -> Place:
        """The job's line at which a function is defined."""
        code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
        name = self.job_file(code.co_filename) if code else None
        return (name, code.co_firstlineno) if name and code else _NOWHERE

    def job_file(self, path: str | None) -> str | None:
        """A path's name within the job, or None if it is outside."""
        prefix = f"{self.folder}/"
        return path.removeprefix(prefix) if path and path.startswith(prefix) else None

    def fault(self, error: BaseException, cause: str = "exception", context: str = "") -> JobFault:
        """An error as the job's fault, with its line."""
        if isinstance(error, JobFault):
            return error
        if cause == "exception" and isinstance(error, PermissionError) and error.filename:
            return JobFault(*causes.READ_ONLY, *self.error(error))
        detail = error.msg if isinstance(error, SyntaxError) else str(error)
        return JobFault(cause, f"{context}{type(error).__name__}: {detail}", *self.error(error))

    def describe(self, fault: JobFault) -> dict[str, object]:
        """A fault as JSON for the host."""
        # Temporary paths and addresses differ between runs, and the agent reads this text.
        message = fault.message[: 10 * MAX_MESSAGE_LENGTH].replace(f"{self.folder}/", "")
        message = re.sub(r" at 0x[0-9a-f]+", "", message)[:MAX_MESSAGE_LENGTH]
        return {"cause": fault.cause, "message": message, "file": fault.file, "line": fault.line}

    def _first(self, frames: Iterable[tuple[FrameType, int]]) -> Place:
        for frame, line in frames:
            if name := self.job_file(frame.f_code.co_filename):
                return name, line
        return _NOWHERE
