"""`trainsmith eval`."""

import math
from argparse import Namespace

from trainsmith.config import MAX_EPISODES_PER_STEP, HeldOutConfig
from trainsmith.errors import UsageError
from trainsmith.home import Home
from trainsmith.study.entrants import REFERENCES
from trainsmith_cli import studies

_MOST_TASKS = 10_000


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    against = [word.strip() for word in arguments.against.split(",") if word.strip()]
    for word in set(against) - set(REFERENCES):
        raise UsageError(f"--against takes any of {', '.join(REFERENCES)}, not {word[:40]!r}")
    agents = studies.numbered(home, arguments.agents)
    entrants = list(dict.fromkeys([*agents, *against]))
    if not 2 <= len(entrants) <= MAX_EPISODES_PER_STEP:
        raise UsageError(f"an eval compares 2 to {MAX_EPISODES_PER_STEP} entrants")
    if not 2 <= arguments.tasks <= _MOST_TASKS:
        raise UsageError(f"--tasks must be 2 to {_MOST_TASKS:,}, since an interval needs two")
    settings = studies.study_settings(home, arguments, entrants)
    held_out = settings.get("held_out.families", HeldOutConfig().families)
    families = studies.named_families(arguments, held_out)
    steps = math.ceil(arguments.tasks / (MAX_EPISODES_PER_STEP // len(entrants)))
    settings |= {
        "study.kind": "eval",
        "steps": steps,
        "tasks.families": families,
        "tasks.per_step": math.ceil(arguments.tasks / steps),
        "tasks.group_size": len(entrants),
    }
    run = studies.open_study(home, arguments, settings, "eval", *agents, *families)
    status = studies.carry_out(home, run, arguments.json)
    if arguments.json and not status:
        studies.print_json(run)
    return status
