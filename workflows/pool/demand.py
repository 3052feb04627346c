"""How many jobs the pool can still expect from the steps that are open."""

from collections.abc import Callable

from trainsmith.runs.messages import ExpectedJobs, LeaseRequest, OpenStep


class Demand:
    """Counts each open step's episodes that have yet to ask for a pod. It forecasts no times."""

    def __init__(self, steps: list[OpenStep], most_pods: int) -> None:
        self._steps = {step.expected.step: step for step in steps}
        self._most_pods = most_pods

    @property
    def steps(self) -> list[OpenStep]:
        """The open steps, for the pool to carry through continue-as-new."""
        return list(self._steps.values())

    @property
    def jobs_to_come(self) -> int:
        """How many episodes may still ask for a pod."""
        return sum(step.jobs_to_come for step in self._steps.values())

    @property
    def will_boot(self) -> bool:
        """Whether a pool with no pod would boot one before any job asks."""
        return any(step.jobs_to_come and step.boots_left for step in self._steps.values())

    def expect(self, expected: ExpectedJobs) -> None:
        """Note a step's announcement. One with no jobs takes back an earlier one."""
        last = self._steps.pop(expected.step, None)
        heard = last.heard_from if last and last.expected.buyer == expected.buyer else []
        if expected.jobs:
            # At most one pool's worth, or pods that keep vanishing would be bought for ever.
            boots = self._most_pods if expected.boot_ahead else 0
            self._steps[expected.step] = OpenStep(
                expected=expected, boots_left=boots, heard_from=heard
            )

    def heard_from(self, episode: LeaseRequest) -> None:
        """Stop expecting an episode that has asked for its last pod, or said that it needs none."""
        for step in () if episode.again else self.steps:
            own = step.expected.buyer.run, step.expected.buyer.rank
            if own == (episode.run, episode.rank) and episode.workflow_id not in step.heard_from:
                self._change(step, heard_from=[*step.heard_from, episode.workflow_id])

    def take_boots(self, spare: int, room: int) -> list[LeaseRequest]:
        """Return a buyer for each pod to boot now, given the `spare` ones and `room` for more."""
        buyers: list[LeaseRequest] = []
        for step in self.steps:
            count = max(0, min(step.jobs_to_come - spare, room - len(buyers), step.boots_left))
            self._change(step, boots_left=step.boots_left - count)
            buyers += [step.expected.buyer] * count
            spare = max(0, spare - step.jobs_to_come)
        return buyers

    def stop_booting(self) -> None:
        """Boot no more pods ahead for the steps that are open now."""
        for step in self.steps:
            self._change(step, boots_left=0)

    def forget(self, which: Callable[[LeaseRequest], bool]) -> None:
        """Expect nothing more of the steps whose buyers `which` picks."""
        self._steps = {key: s for key, s in self._steps.items() if not which(s.expected.buyer)}

    def _change(self, step: OpenStep, **fields: object) -> None:
        self._steps[step.expected.step] = step.model_copy(update=fields)
