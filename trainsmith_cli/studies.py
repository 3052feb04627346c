"""What `eval`, `teach` and `baseline` share. Each is a run that trains no agent."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout

from trainsmith.checkpoints import find_checkpoint
from trainsmith.config_loading import Settings, resolve
from trainsmith.errors import UsageError
from trainsmith.home import Home
from trainsmith.own_family.copies import pin
from trainsmith.run_setup import CHANGEABLE, create_or_resume
from trainsmith.runs import Run, record_slot
from trainsmith.study.entrants import REFERENCES, parse_entrant
from trainsmith.study.findings import Json, findings
from trainsmith.toml_text import flatten
from trainsmith_cli.main import INTERRUPTED, PAUSED
from trainsmith_cli.run import as_run_name, is_finished, see_through
from trainsmith_cli.settings import chosen_settings
from trainsmith_cli.status import describe

# A study has its own name, its own cap, and a seed whose hidden items no agent was trained on.
_NOT_INHERITED = ("name", "seed", "budget.usd")
_AS_LAST_SET = set(CHANGEABLE) - {"steps"}
_NO_TRAINING = {
    "agent.train": False,
    "held_out.every": 0,
    "start.run": "",
    "start.checkpoint": "head",
}


def numbered(home: Home, agents: Iterable[str]) -> list[str]:
    """`head` and `best` as numbers, so that a later checkpoint makes another study."""
    entrants = []
    for agent in agents:
        if agent not in REFERENCES:
            name, checkpoint = parse_entrant(agent)
            agent = f"{name}@{find_checkpoint(Run(home.store, name), checkpoint).number}"
        entrants.append(agent)
    return list(dict.fromkeys(entrants))


def study_settings(home: Home, arguments: Namespace, entrants: Sequence[str]) -> Settings:
    """The first checkpoint's run gives the settings, and the user's go over them."""
    chosen, inherited = chosen_settings(arguments), {}
    if source := next((each for each in entrants if each not in REFERENCES), None):
        config = Run(home.store, parse_entrant(source)[0]).config
        if chosen.get("preset", config.preset) != config.preset:
            raise UsageError(
                f"{source} has the preset {config.preset}, and gives its settings; change "
                "single ones with --set"
            )
        inherited = flatten(config.model_dump(mode="json"))
    inherited = {key: inherited[key] for key in inherited if key not in _NOT_INHERITED}
    return inherited | chosen | _NO_TRAINING | {"study.entrants": list(entrants)}


def named_families(arguments: Namespace, default: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(pin, arguments.family or default)))


def open_study(home: Home, arguments: Namespace, settings: Settings, *words: object) -> Run:
    """The same command has the same name, and so resumes the same study."""
    seed = [] if settings.get("seed") is None else [f"seed{settings['seed']}"]
    name = settings.get("name") or as_run_name("-".join(map(str, (*words, *seed))))
    home.folder("store")
    if record_slot(home.store, str(resolve({"name": name}).name)).find():
        # What `resume --set` has changed since is not put back.
        given = chosen_settings(arguments)
        settings = {k: v for k, v in settings.items() if k in given or k not in _AS_LAST_SET}
    return create_or_resume(home.store, settings, name)


def carry_out(home: Home, run: Run, as_json: bool) -> int:
    """Progress goes to standard error if the result is wanted as JSON."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if is_finished(run):
            print(f"{run.name} was finished before. For a new one, give another --name or --seed.")
        elif not see_through(home, run):
            return INTERRUPTED
        print(f"\n{describe(run := Run(home.store, run.name), home)}")
    return PAUSED if run.state == "paused" else 0


def print_json(run: Run, **more: object) -> None:
    found: Json = {"name": run.name, "seed": run.config.seed, **findings(run), **more}
    print(json.dumps(found))
