"""Runs a family's Python file, and says where in it an error arose. The file is trusted."""

import sys
import traceback
from types import ModuleType

from trainsmith.errors import UsageError
from trainsmith.tasks import Family
from trainsmith.tasks.copies import FamilyCopy

_PREFIX = "trainsmith_family_"


def family_in(copy: FamilyCopy, name: str) -> Family:
    module = ModuleType(_PREFIX + name.replace("@", "_"))
    module.__file__ = copy.path
    # Dataclasses look their module up by name.
    sys.modules[module.__name__] = module
    try:
        exec(compile(copy.source, copy.path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise UsageError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(blame(error) or f"{copy.path}: {error!r}") from None
    family = getattr(module, "family", None)
    if not isinstance(family, Family):
        raise UsageError(f"{copy.path} must set `family = trainsmith.Family(name, make_task)`")
    return family


def blame(error: BaseException) -> str | None:
    """The error with its last line in a family's file, if it passed through one."""
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(_PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {error}" if places else None
