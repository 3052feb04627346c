"""`trainsmith eval`."""

import math
from argparse import Namespace

from trainsmith.config import MAX_EPISODES_PER_STEP, REFERENCES, SFT, RunConfig
from trainsmith.errors import UsageError
from trainsmith.jobs.sft_job import has_starting_job
from trainsmith.settings import read_settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.copies import look_in
from trainsmith.tasks.loading import data_task
from trainsmith_cli import studies

_MOST_TASKS = 10_000
_ENGINE_KEYS = ("preset", "compute.")


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    look_in(home.store)
    families = studies.named_families(arguments.family)
    families = families or read_settings(None, arguments.set).get("tasks.families", [])
    usual = _usual(families, studies.Study(home, arguments, arguments.agents, ["eval"]))
    chosen = usual if arguments.against is None else arguments.against.split(",")
    against = [word.strip() for word in chosen if word.strip()]
    for word in set(against) - set(REFERENCES):
        raise UsageError(f"--against takes any of {', '.join(REFERENCES)}, not {word[:40]!r}")
    typed, tasks = list(dict.fromkeys([*arguments.agents, *against])), arguments.tasks
    if not 2 <= len(typed) <= MAX_EPISODES_PER_STEP:
        raise UsageError(f"an eval compares 2 to {MAX_EPISODES_PER_STEP} entrants")
    if not 2 <= tasks <= _MOST_TASKS:
        raise UsageError(f"--tasks must be 2 to {_MOST_TASKS:,}, since an interval needs two")
    versus = [] if against == usual else ["vs", *against]
    words = ("eval", *arguments.agents, *versus, *families, tasks)
    study = studies.Study(home, arguments, typed, words)
    held_out = (study.earlier or RunConfig()).held_out.families
    steps = math.ceil(tasks / (MAX_EPISODES_PER_STEP // len(typed)))
    run = study.open(
        {
            "study.kind": "eval",
            "steps": steps,
            "tasks.families": families or study.settings.get("held_out.families", held_out),
            "tasks.per_step": math.ceil(tasks / steps),
            "tasks.group_size": len(typed),
        }
    )
    status = studies.carry_out(home, run, arguments)
    if arguments.json and not status:
        studies.print_json(run)
    return status


def _usual(families: list[str], study: studies.Study) -> list[str]:
    """The `sft` job is the bar on a data task. Elsewhere it has rows that no agent can get."""
    config = study.earlier or resolve(
        {key: value for key, value in study.settings.items() if key.startswith(_ENGINE_KEYS)}
    )
    tasks = list(filter(None, map(data_task, families)))
    on_data = tasks and all(has_starting_job(task, config) for task in tasks)
    return [name for name in REFERENCES if name != SFT or on_data]
