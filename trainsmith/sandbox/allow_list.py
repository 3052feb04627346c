"""Works out what confined code may read: Python and its libraries, less everything of ours."""

import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from trainsmith.tasks import ENTRY_POINT_GROUP

_OWN_PACKAGES = ("trainsmith", "families", "activities", "workflows", "workers", "trainsmith_cli")
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/etc/ld.so.cache", "/usr/share/zoneinfo", "/dev/urandom"),
)


def library_folders() -> list[Path]:
    """The folders where imports look. They can be listed; only allowed entries can be read."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return [Path(folder).resolve() for folder in folders if Path(folder).is_dir()]


def readable_paths(private: Iterable[Path]) -> list[Path]:
    """The files and folders that a job may read. None holds a `private` path or our code."""
    libraries = library_folders()
    roots = {Path(path).resolve() for path in (*_SYSTEM, f"{sys.base_prefix}/lib")}
    # prime-rl's image has these as editable installs, outside site-packages.
    roots |= {path.resolve() for name in ("verifiers", "renderers") for path in _package(name)}
    # Another Python's packages may hold another copy of ours.
    foreign = {found for root in roots for found in root.glob("python*/*-packages")}
    hidden = {path.resolve() for path in (*private, *_our_code(), *foreign)} - set(libraries)
    holders = {parent for path in hidden for parent in path.parents}

    # Landlock cannot subtract, so a folder that holds something hidden is allowed entry by entry.
    def expand(path: Path) -> Iterator[Path]:
        if path in holders and path not in hidden and path.is_dir():
            for entry in path.iterdir():
                if not entry.is_symlink():
                    yield from expand(entry)
        elif path not in hidden and path.exists():
            yield path

    return sorted({path for root in (*roots, *libraries) for path in expand(root)})


def _our_code() -> Iterator[Path]:
    """Our packages, and the package of every installed family."""
    families = {point.module.partition(".")[0] for point in entry_points(group=ENTRY_POINT_GROUP)}
    for name in families.union(_OWN_PACKAGES):
        yield from _package(name)


def _package(name: str) -> Iterator[Path]:
    spec = find_spec(name)
    if spec is not None:
        yield from map(Path, spec.submodule_search_locations or ())
        if spec.origin:
            yield Path(spec.origin)
            yield Path(spec.origin).parent / "__pycache__"
