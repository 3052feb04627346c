"""What `eval`, `teach` and `baseline` share. Each is a study: a run that trains no agent."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from itertools import zip_longest

from trainsmith.billing.tinker_prices import without_listed_prices
from trainsmith.config import REFERENCES, AgentConfig
from trainsmith.errors import UsageError
from trainsmith.loop.checkpoints import find_checkpoint
from trainsmith.loop.setup import create_or_resume, run_name
from trainsmith.loop.warm_start import parse_entrant
from trainsmith.results.study.findings import Json, findings
from trainsmith.runs.run import Run, record_slot
from trainsmith.settings import Settings
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.seeds import digest
from trainsmith.utils.toml import flatten
from trainsmith_cli.launch.driver import as_run_name, follow_run, is_finished
from trainsmith_cli.main import INTERRUPTED, PAUSED
from trainsmith_cli.output.status import status_text
from workers.claims import refuse_if_claimed

# A study has its own name, its own cap, and a seed whose hidden items no agent was trained on.
_NOT_INHERITED = ("name", "seed", "budget.usd", "sandbox.without")
_NO_TRAINING = {
    "agent.train": False,
    "held_out.every": 0,
    "start.run": "",
    "start.checkpoint": "head",
}
# Where no agent takes part, none is paid for, and no key for one is needed.
NO_AGENT: Settings = {f"agent.{key}": value for key, value in AgentConfig(train=False)}
_LONGEST_NAME = 100


class Study:
    """The name, entrants and settings of a study, new or resumed.

    Without a `name`, it is named after `words`, the command's own, so that the same command resumes
    it. `agents` are as the user typed them; their checkpoints are fixed when the study begins.
    """

    def __init__(
        self,
        home: Home,
        name: str | None,
        settings: Settings,
        agents: Sequence[str],
        words: Iterable[object],
    ) -> None:
        self._home, chosen = home, dict(settings)
        # A config file's name is that of the run which it describes.
        chosen.pop("name", None)
        seed = [] if chosen.get("seed") is None else [f"seed{chosen['seed']}"]
        self.name = name or _short_name("-".join(map(str, (*words, *seed))))
        record = record_slot(home.store, run_name({}, self.name)).find()
        before = record.config.study.entrants if record else ()
        pairs = zip_longest(agents, before[: len(agents)], fillvalue="")
        self.entrants = [
            then if _refers_to(now, then) else _numbered(home, now) for now, then in pairs
        ]
        inherited = {} if record else self._inherited(chosen)
        self.settings = inherited | chosen | _NO_TRAINING | {"study.entrants": self.entrants}
        self.chosen, self.earlier = chosen, record.config if record else None

    def without_agent(self) -> Settings:
        """Settings that override any agent. A study that has begun keeps the ones that it has."""
        if not self.earlier:
            return NO_AGENT
        return {f"agent.{key}": value for key, value in self.earlier.agent}

    def open(self, own: Settings) -> Run:
        """Create or resume the study's run, with the command's `own` settings on top."""
        self._home.folder("store")
        if self.earlier:
            refuse_if_claimed(Run(self._home.store, self.name), self._home)
        return create_or_resume(self._home.store, self.settings | own, self.name)

    def _inherited(self, chosen: Settings) -> Settings:
        source = next((each for each in self.entrants if each not in REFERENCES), None)
        if source is None:
            return {}
        config = without_listed_prices(Run(self._home.store, parse_entrant(source)[0]))
        if chosen.get("preset", config.preset) != config.preset:
            raise UsageError(
                f"{source} has the preset {config.preset}, and gives its settings; change "
                "single ones with --set"
            )
        if config.budget.usd and chosen.get("budget.usd") is None:
            raise UsageError(f"the run of {source} has a cap, so give this one too, with --cap")
        whole = flatten(config.model_dump(mode="json"))
        return {key: whole[key] for key in whole if key not in _NOT_INHERITED}


def named_families(names: Iterable[str] | None) -> list[str]:
    """The families that `--family` names, once each, with a user's files pinned by content."""
    return list(dict.fromkeys(map(pin, names or ())))


def _numbered(home: Home, agent: str) -> str:
    if agent in REFERENCES:
        return agent
    name, checkpoint = parse_entrant(agent)
    return f"{name}@{find_checkpoint(Run(home.store, name), checkpoint).number}"


def _refers_to(typed: str, settled: str) -> bool:
    """Whether an agent as typed is the one stored. A run's head or best may have moved since."""
    if typed in REFERENCES or not settled or settled in REFERENCES:
        return typed == settled
    (name, checkpoint), (was, number) = parse_entrant(typed), parse_entrant(settled)
    return name == was and checkpoint in ("head", "best", number)


def _short_name(text: str) -> str:
    return as_run_name(text if len(text) <= _LONGEST_NAME else f"{text[:90]}-{digest(text)[:8]}")


def run_study(
    home: Home, run: Run, no_workers: bool, as_json: bool, fork_server: ForkServer | None = None
) -> int:
    """Follow a study to its end, print its findings and return the exit status.

    With `as_json` all of that goes to standard error, leaving standard output for the JSON.
    """
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if is_finished(run):
            print(f"{run.name} was finished before. For a new one, give another --name or --seed.")
        elif not follow_run(home, run, no_workers, fork_server):
            return INTERRUPTED
        print(f"\n{status_text(run := Run(home.store, run.name), home)}")
    return PAUSED if run.state == "paused" else 0


def print_json(run: Run, **more: object) -> None:
    """Print a study's findings, and any `more` fields, as one JSON object."""
    found: Json = {"name": run.name, "seed": run.config.seed, **findings(run), **more}
    print(json.dumps(found | {"sandbox_without": run.weakened}))
