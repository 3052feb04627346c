"""`trainsmith family`."""

import json
import shlex
from argparse import Namespace
from dataclasses import asdict
from typing import get_args

from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from trainsmith.tasks import Level
from trainsmith.tasks.checker import check_family
from trainsmith.tasks.copies import is_family_file, look_in, pin, store_copies
from trainsmith.tasks.data.spec import DataSpec
from trainsmith.tasks.loading import installed_families, load_family
from trainsmith.tasks.scaffold import new_data_family, new_python_family
from trainsmith_cli.text import plain, table
from trainsmith_cli.understood import understood


def main(arguments: Namespace) -> int:
    look_in(Home.from_environment().store)
    return {"list": _list, "new": _new, "check": _check, "add": _add}[arguments.action](arguments)


def _list(_: Namespace) -> int:
    rows = [
        [name, "held out" if load_family(name).held_out else "installed"]
        for name in installed_families()
    ]
    stored = Home.from_environment().store.children("families")
    print(table(("family", ""), rows + [[name.removesuffix(".json"), "stored"] for name in stored]))
    return 0


def _new(arguments: Namespace) -> int:
    given = {key: getattr(arguments, key, None) for key in DataSpec.model_fields}
    keys = {key: value for key, value in given.items() if value is not None}
    if not keys:
        path = new_python_family(arguments.name)
        print(plain(f"Wrote {path}. Next: trainsmith family check {shlex.quote(str(path))}"))
        return 0
    if not {"questions", "description"} <= set(keys):
        raise UsageError("--questions and --description go together, and the other flags with them")
    if "decimal_comma" in keys:
        keys["decimal_comma"] = keys["decimal_comma"] == "yes"
    path, listing, data = new_data_family(arguments.name, keys)
    teach = ["trainsmith", "teach", "sft", "--family", str(path), "--out", f"{path.stem}-model"]
    print(plain(f"{understood(listing, data)}\n\nWrote {path}. Next: {shlex.join(teach)}"))
    return 0


def _check(arguments: Namespace) -> int:
    if not 1 <= arguments.variants <= 1000:
        raise UsageError("--variants must be 1 to 1,000")
    if arguments.max_guess is not None and not 0 < arguments.max_guess <= 1:
        raise UsageError("--max-guess must be over 0, and at most 1")
    levels: list[Level] = list(dict.fromkeys(arguments.level or get_args(Level)))
    checks = check_family(arguments.family, levels, arguments.variants, arguments.max_guess)
    for check in checks:
        verdict = "ok" if check.passed else "FAILED"
        line = plain(f"{verdict:8}{check.level:7}{check.name}: {check.detail}")
        print(json.dumps(asdict(check)) if arguments.json else line)
    return 0 if all(check.passed for check in checks) else 1


def _add(arguments: Namespace) -> int:
    if not is_family_file(arguments.family):
        raise UsageError("give a family's .py or .toml file")
    home, name = Home.from_environment(), pin(arguments.family)
    load_family(name)
    home.folder("store")
    store_copies(home.store, [name])
    print(name)
    return 0
