"""Which episodes a step has, with their tasks and seeds. A pure function of the config."""

import re
from dataclasses import dataclass

from trainsmith.config import RunConfig
from trainsmith.errors import UsageError
from trainsmith.seeds import derive_seed
from trainsmith.tasks import Task, load_family


@dataclass(frozen=True)
class Assignment:
    """A group shares its task and training seed, so its members differ by their jobs alone."""

    config: RunConfig
    step: int
    group: int
    member: int

    @classmethod
    def parse(cls, config: RunConfig, episode_id: str) -> "Assignment":
        match = re.fullmatch(r"s(\d{1,6})-g(\d{1,3})-e(\d{1,3})", episode_id)
        if not match:
            raise UsageError(f"{episode_id[:40]!r} is not an episode id such as s000-g00-e00")
        return cls(config, *map(int, match.groups()))

    @property
    def id(self) -> str:
        return f"s{self.step:03}-g{self.group:02}-e{self.member:02}"

    @property
    def family(self) -> str:
        """In rotation, so that every step is as even a mix as its size allows."""
        tasks = self.config.tasks
        return tasks.families[(self.step * tasks.per_step + self.group) % len(tasks.families)]

    @property
    def variant(self) -> int:
        return self._seed("variant") % self.config.tasks.variants

    @property
    def task(self) -> Task:
        return load_family(self.family).task(self.variant, self.config.tasks.level)

    @property
    def training_seed(self) -> int:
        return self._seed("training")

    def sampling_seed(self, turn: int) -> int:
        return self._seed("agent", self.member, turn)

    def _seed(self, *purpose: object) -> int:
        return derive_seed(self.config.chosen_seed, self.step, self.group, *purpose)


def assignments(config: RunConfig, step: int) -> list[Assignment]:
    return [
        Assignment(config, step, group, member)
        for group in range(config.tasks.per_step)
        for member in range(config.tasks.group_size)
    ]
