"""Which episodes a step has, with their tasks and seeds. A pure function of the config."""

import re
from dataclasses import dataclass

from trainsmith.config import FIXED_JOBS, SFT, RunConfig
from trainsmith.errors import UsageError
from trainsmith.jobs.sft_job import has_starting_job
from trainsmith.tasks import Task
from trainsmith.tasks.loading import data_task, make_task
from trainsmith.utils.seeds import derive_seed

# `teach` chooses its model on edition 0, and quotes its score on this one, which shares no item.
FRESH = -1


@dataclass(frozen=True)
class Assignment:
    """One episode's place in a run, from which its task and seeds follow.

    A group shares its task and training seed, so its members differ by their jobs alone.

    A `held_out` episode has the same task and seeds at every step, so that steps can be paired. A
    `reference` episode plays the `sft` job once on a data task, as the bar for the agent.
    """

    config: RunConfig
    step: int
    group: int
    member: int
    held_out: bool = False
    reference: bool = False

    @classmethod
    def parse(cls, config: RunConfig, episode_id: str) -> "Assignment":
        """Return the assignment that an episode's id names."""
        match = re.fullmatch(r"([shr])(\d{1,6})-g(\d{1,3})-e(\d{1,3})", episode_id)
        if not match:
            raise UsageError(f"{episode_id[:40]!r} is not an episode id such as s000-g00-e00")
        step, group, member = map(int, match.groups()[1:])
        return cls(config, step, group, member, match[1] == "h", match[1] == "r")

    @property
    def id(self) -> str:
        """The episode's id, such as `s000-g00-e00`."""
        kind = "h" if self.held_out else "r" if self.reference else "s"
        return f"{kind}{self.step:03}-g{self.group:02}-e{self.member:02}"

    @property
    def family(self) -> str:
        """The task's family. Families rotate, so that each step is as even a mix as it can be."""
        return self._families[self._place % len(self._families)]

    @property
    def variant(self) -> int:
        """Which of the family's variants is the task."""
        if self.held_out or self._compared:
            return self._place // len(self._families) % self.config.tasks.variants
        if self.config.study.kind == "teach":
            return self.config.study.variant
        return self._seed("variant") % self.config.tasks.variants

    @property
    def edition(self) -> int:
        """Which draw of hidden items scores it. Each group of an `eval` has a draw of its own.

        The only attempt of `teach sft` chooses nothing, so it is scored on the quoted items alone.
        """
        config = self.config
        if (config.study.kind, self.entrant, config.tasks.group_size) == ("teach", SFT, 1):
            return FRESH
        if not self._compared:
            return 0
        return 1 + self._place // len(self._families) // self.config.tasks.variants

    @property
    def entrant(self) -> str | None:
        """Who writes the job, if not the run's own agent."""
        entrants = (SFT,) if self.reference else self.config.study.entrants
        return entrants[self.member % len(entrants)] if entrants else None

    @property
    def rounds(self) -> int:
        """The most jobs that it may train. A fixed job has no use for feedback."""
        return 1 if self.entrant in FIXED_JOBS else self.config.agent.rounds

    @property
    def policy_version(self) -> int:
        """The checkpoint that plays it. The lag is fixed, so that overlapping steps repeat too."""
        lags = self.config.agent.overlap and not self.held_out
        return max(0, self.step - 1) if lags else self.step

    @property
    def task(self) -> Task:
        """The task that the small model is to learn."""
        return make_task(self.family, self.variant, self.config.tasks.level)

    @property
    def training_seed(self) -> int:
        """The seed with which its job is probed and trained."""
        return self._seed("training")

    def sampling_seed(self, turn: int) -> int:
        """Return the seed of one of the agent's turns.

        An eval's entrants share their draws, so that they differ by their weights alone.
        """
        return self._seed("agent", 0 if self._compared else self.member, turn)

    @property
    def _compared(self) -> bool:
        return self.config.study.kind == "eval"

    @property
    def _families(self) -> tuple[str, ...]:
        return (self.config.held_out if self.held_out else self.config.tasks).families

    @property
    def _place(self) -> int:
        return self.group + (0 if self.held_out else self.step * self.config.tasks.per_step)

    def _seed(self, *purpose: object) -> int:
        step = "held out" if self.held_out else "reference" if self.reference else self.step
        return derive_seed(self.config.chosen_seed, step, self.group, *purpose)


def assignments(config: RunConfig, step: int) -> list[Assignment]:
    """Return the episodes of a step, without the held-out ones."""
    return [
        Assignment(config, step, group, member)
        for group in range(0 if config.study.kind == "baseline" else config.tasks.per_step)
        for member in range(config.tasks.group_size)
    ]


def held_out_assignments(config: RunConfig, step: int) -> list[Assignment]:
    """Return the held-out episodes that measure the agent after `step` steps."""
    groups = range(config.held_out.episodes_at(step))
    return [Assignment(config, step, group, 0, held_out=True) for group in groups]


def reference_places(config: RunConfig) -> list[int]:
    """Return the places in `tasks.families` of those on which the `sft` job is played."""
    if config.study.live_check:
        return [0, 1]
    families = config.tasks.families
    names = dict.fromkeys(families) if config.study.kind == "train" else ()
    return [families.index(name) for name in names if has_starting_job(data_task(name))]


def count_eval_sets(config: RunConfig) -> int:
    """Count the most eval sets on which a run may need its base models' untrained scores."""
    tasks, held_out, groups = config.tasks, config.held_out, config.steps * config.tasks.per_step

    def distinct(families: tuple[str, ...]) -> int:
        # A data task's rows are the same in every variant.
        return sum(1 if data_task(name) else tasks.variants for name in set(families))

    if config.study.kind == "baseline":
        return distinct(tasks.families)
    sets = groups if config.study.kind == "eval" else min(groups, distinct(tasks.families))
    sets += min(held_out.episodes, distinct(held_out.families)) if held_out.every else 0
    # Several rounds need the untrained scores on the dev items too.
    return sets * (2 if config.agent.rounds > 1 else 1)


def episodes_before(config: RunConfig, step: int) -> int:
    """Count the episodes of all earlier steps, held-out ones included."""
    own = min(step, config.steps) * len(assignments(config, 0))
    return own + sum(map(config.held_out.episodes_at, range(step)))
