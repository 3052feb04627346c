"""A run as it lies in the store. Reading one needs no server."""

import json
import re
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from trainsmith.config import ADAPTER_KEYS, RUN_NAME_PATTERN
from trainsmith.errors import RecordDamaged, Superseded, UsageError
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.fence import FencedStore
from trainsmith.runs.planning import Assignment, assignments, held_out_assignments
from trainsmith.runs.records import (
    BootFailure,
    BreakerTrip,
    Calibration,
    Checkpoint,
    Delivery,
    Demand,
    Driver,
    EpisodeResult,
    Marker,
    Origin,
    RunRecord,
    RunState,
    RunStatus,
    UpdateRecord,
)
from trainsmith.runs.waits import Waits
from trainsmith.store import Slot, Store
from trainsmith.store.home import Home
from trainsmith.tasks.copies import look_in
from trainsmith.tasks.loading import data_task


def record_slot(store: Store, name: str) -> Slot[RunRecord]:
    """Return the place in the store of a run's record."""
    return Slot(store, f"runs/{name}/run.json", RunRecord)


class Run:
    """A run in the store.

    Its public parts are `name`, `config`, `state`, `steps_done`, `adapter`, `lineage` and
    `episodes`.
    """

    def __init__(self, store: Store, name: str) -> None:
        record = record_slot(store, name).find() if re.fullmatch(RUN_NAME_PATTERN, name) else None
        if record is None:
            raise UsageError(f"there is no run named {name[:100]!r} in {store.url('runs')}")
        self.store, self.name, self.config, self.uid = store, name, record.config, record.uid
        self.lineage, self.account = record.lineage, record.account or record.uid
        self.entrants, self.folder = record.entrants, f"runs/{name}"
        self.created = record.created
        self._references, self._format = record.references, record.format_version
        look_in(store)
        self.waits = Waits(store, self.folder)
        self.status = Slot(store, f"{self.folder}/status.json", RunStatus)
        self.trip = Slot(store, f"{self.folder}/trip.json", BreakerTrip)
        self.demand = Slot(store, f"{self.folder}/demand.json", Demand)
        self.boot_failure = Slot(store, f"{self.folder}/boot-failure.json", BootFailure)
        self.calibration = Slot(store, f"{self.folder}/calibration.json", Calibration)
        self.delivery = Slot(store, f"{self.folder}/delivery.json", Delivery)
        self.first_checkpoint = Slot(store, f"{self.folder}/start.json", Checkpoint)

    @property
    def ref(self) -> str:
        """How workflows name it. A later run of the same name has another."""
        return f"{self.name}@{self.uid}"

    @property
    def state(self) -> RunState:
        """Whether it is running, finished, failed, cancelled or paused."""
        return self.current_status().state

    @property
    def driver(self) -> Driver | None:
        """The workflow that last drove it."""
        status = self.status.find()
        return status.driver if status else None

    def current_status(self) -> RunStatus:
        """Read its state and the cause, allowing for a workflow that ended without saying so."""
        status = self.status.find() or RunStatus(state="running")
        if status.state == "running" and status.driver:
            return self.ending(status.driver).find() or status
        return status

    def ending(self, driver: Driver) -> Slot[RunStatus]:
        """Return where the end of a workflow that did not record its own is stored.

        It is apart from the status, where a late write could undo a resume.
        """
        return Slot(self.store, f"{self.folder}/endings/{driver.execution}.json", RunStatus)

    @property
    def weakened(self) -> list[str]:
        """The sandbox's layers that any of its jobs may have run without."""
        noted = (name.removesuffix(".json") for name in self.store.children(self._weakenings))
        return sorted({*noted, *self.config.sandbox.without})

    def note_weakening(self, layers: Iterable[str]) -> None:
        """Record for good that its jobs may run without these layers of the sandbox."""
        for layer in layers:
            Slot(self.store, f"{self._weakenings}/{layer}.json", Marker).claim(Marker())

    @property
    def sandbox_warning(self) -> str | None:
        """The warning to show beside its results if its sandbox was ever weakened."""
        if layers := ", ".join(self.weakened):
            return f"WEAKENED SANDBOX: jobs of {self.name} ran without {layers}, and could cheat."
        return None

    @property
    def _weakenings(self) -> str:
        return f"{self.folder}/weakened"

    @property
    def may_rent(self) -> bool:
        """Whether a pod may be bought for it now."""
        return self.state == "running" or self.rerun_needs_pods

    @property
    def rerun_needs_pods(self) -> bool:
        """Whether a rerun has lately asked for a pod."""
        demand = self.demand.find()
        return bool(demand and time.time() < demand.until)

    @property
    def steps_done(self) -> int:
        """How many steps have committed their update."""
        # Steps commit in order, so a binary search finds the first that has not.
        low, high = 0, self.config.steps
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.update(middle).find() else (low, middle)
        return low

    @property
    def steps_begun(self) -> int:
        """How many steps are done or may be under way."""
        return min(self.steps_done + (2 if self.config.agent.overlap else 1), self.config.steps + 1)

    @property
    def adapter(self) -> str | None:
        """The path or URL of the agent's latest adapter."""
        if self.first_checkpoint.find() is None:
            return None
        return self.locate(self.checkpoint(self.steps_done))

    def locate(self, checkpoint: Checkpoint) -> str | None:
        """Return a checkpoint's path or URL, or None if the agent is an endpoint's model."""
        policy = self.config.agent.policy
        if policy == "local":
            return self.store.url(checkpoint.sampler)
        return checkpoint.sampler if policy == "tinker" else None

    def borrowed(self) -> list[Origin]:
        """Return the other runs' checkpoints that it needs: a study's, or a warm start's."""
        begun = self.store.get(self.first_checkpoint.key) is not None
        return [*self.entrants.values(), *([] if begun else self.lineage[-1:])]

    def episodes(self) -> list[EpisodeResult]:
        """Return the result of every finished episode, in the order of their ids."""
        return [result for step in range(self.steps_begun) for result in self.results(step)]

    def results(self, step: int) -> list[EpisodeResult]:
        """Return the results of a step's finished episodes."""
        return [result for episode in self.step(step) if (result := episode.result.find())]

    def step(self, step: int) -> list[StoredEpisode]:
        """Return a step's own episodes, finished or not."""
        return [self._stored(assignment) for assignment in assignments(self.config, step)]

    def group_of(self, episode: StoredEpisode) -> list[StoredEpisode]:
        """Return the other episodes of an episode's group."""
        own = episode.assignment
        members = range(0 if own.held_out or own.reference else self.config.tasks.group_size)
        return [self._stored(replace(own, member=each)) for each in members if each != own.member]

    def held_out(self, step: int) -> list[StoredEpisode]:
        """Return the held-out episodes that are played beside a step. No update reads them."""
        return [self._stored(assignment) for assignment in held_out_assignments(self.config, step)]

    def held_out_results(self, step: int) -> list[EpisodeResult]:
        """Return the results of a step's finished held-out episodes."""
        return [result for episode in self.held_out(step) if (result := episode.result.find())]

    def references(self) -> list[StoredEpisode]:
        """Return the episodes that play the `sft` job on each data task, as the agent's baseline.

        They are played beside step 0, and are in no update.
        """
        places = self._references
        return [self._stored(Assignment(self.config, 0, at, 0, reference=True)) for at in places]

    def to_play(self, step: int) -> list[StoredEpisode]:
        """Return every episode that a step's workflow plays."""
        own = self.step(step) if step < self.config.steps else []
        return own + self.held_out(step) + ([] if step else self.references())

    def refuse_if_split_changed(self) -> None:
        """Refuse to go on with a data task that format 1 split in another way."""
        if self._format > 1:
            return
        for family in filter(
            data_task, (*self.config.tasks.families, *self.config.held_out.families)
        ):
            words = ["--name=NEW", f"--from={self.name}", f"--preset={self.config.preset}"]
            words += [f"--set={key}={attrgetter(key)(self.config)}" for key in ADAPTER_KEYS]
            way_on = shlex.join(["trainsmith", "run", *words, "--set=tasks.families=FILE.toml"])
            trains = self.config.study.kind == "train"
            raise UsageError(
                f"the run {self.name!r} cannot go on: {family} is now split and scored in another "
                "way than when it began. All that it stored can still be read. "
                + (f"To train its agent further: {way_on}" if trains else "Give another --name.")
            )

    def refuse_if_agent_is_unclear(self) -> None:
        """Raises if the record is so old that today's defaults would give it another agent."""
        agent, missing = self.config.agent, {}
        if "study" not in self.config.model_fields_set and agent.model == "nano-agent":
            missing["model"] = "nano-agent-1"
        if "chat_format" not in agent.model_fields_set:
            missing["chat_format"] = "template"
        if missing:
            raise UsageError(
                f"the run {self.name!r} was stored before its agent's settings changed their "
                f"meaning. To use its agent, set {json.dumps(missing)} under config.agent in "
                f"{self.store.url(record_slot(self.store, self.name).key)}"
            )

    @property
    def held_out_left(self) -> bool:
        """Whether the agent that the run ends with has yet to be measured."""
        last = self.config.steps
        return len(self.held_out_results(last)) < len(self.held_out(last))

    def player(self, assignment: Assignment) -> Checkpoint:
        """Return the checkpoint that takes an episode's turns."""
        entered = self.entrants.get(assignment.entrant or "")
        return entered.checkpoint if entered else self.checkpoint(assignment.policy_version)

    def episode(self, episode_id: str) -> StoredEpisode:
        """Return the episode of that id."""
        return self._stored(Assignment.parse(self.config, episode_id))

    def update(self, step: int) -> Slot[UpdateRecord]:
        """Return the place in the store of a step's update."""
        return Slot(self.store, f"{self.step_folder(step)}/update.json", UpdateRecord)

    def checkpoint(self, step: int) -> Checkpoint:
        """Return the agent after that many steps."""
        return self.update(step - 1).read().checkpoint if step else self.first_checkpoint.read()

    def step_folder(self, step: int) -> str:
        """Return the key under which a step's records lie."""
        return f"{self.folder}/steps/{step:03}"

    def _stored(self, assignment: Assignment) -> StoredEpisode:
        folder = f"{self.step_folder(assignment.step)}/{assignment.id}"
        return StoredEpisode(self.store, folder, assignment)


def open_run(name: str, home: str | Path | None = None) -> Run:
    """Open a run to read. `home` defaults to `$TRAINSMITH_HOME`, and then to `./.trainsmith`."""
    place = Home.from_environment() if home is None else Home(Path(home).expanduser().resolve())
    return Run(place.store, name)


def open_ref(store: Store, ref: str) -> Run:
    """Open the very run that `ref` names. Once that is removed, this can write nothing."""
    name, _, uid = ref.partition("@")
    if not isinstance(store, FencedStore):
        store = FencedStore(store, f"runs/{name}", uid)
    with suppress(UsageError):
        if (run := Run(store, name)).uid == uid:
            return run
    raise Superseded(f"the run {name[:100]!r} was removed")


def run_names(store: Store) -> list[str]:
    """Return the names of a store's runs."""
    return [name for name in store.children("runs") if store.get(record_slot(store, name).key)]


def other_runs(store: Store, name: str) -> list[Run]:
    """Return every run that can be read, except the named one."""
    runs = []
    for other in run_names(store):
        with suppress(UsageError, RecordDamaged):
            runs += [Run(store, other)] if other != name else []
    return runs
