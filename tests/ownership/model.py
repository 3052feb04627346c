"""What should be true of each run, and the checks that hold the product to it."""

import time
from collections import Counter
from dataclasses import dataclass, field
from math import inf

from tests.ownership.world import (
    BOOT,
    CONTEXT,
    EPISODES,
    EVAL,
    JOB_SECONDS,
    POD_USD_A_SECOND,
    POLL,
    TOKEN_USD,
    WATCHDOG,
    bill_of,
)

# For anything that has no stated time. A busy machine needs most of it.
PATIENCE = 180
# From a call's leaving a process to its effect on a stand-in, on a busy machine.
LAG = 3
# How long another home may take to learn of a kill.
NEWS_SECONDS = 60
GRACE = 3 * POLL
UNATTENDED_SECONDS = BOOT + WATCHDOG + GRACE
NEW_POD_USD = (UNATTENDED_SECONDS + max(JOB_SECONDS.values()) + EVAL) * POD_USD_A_SECOND
# For each pod. The ledger's clock stops only when the answer to the delete has arrived.
OVER_USD, UNDER_USD = 1.5 * POD_USD_A_SECOND, 0.1 * POD_USD_A_SECOND
REQUESTS_USD = EPISODES * CONTEXT * TOKEN_USD
CENT = 0.01


@dataclass
class Life:
    """A run, from its start to its deletion."""

    born: float
    cap: float
    # The cap, or what was spent and reserved when the cap was put below that.
    ceiling: float
    state: str = "running"
    paused_by: str | None = None
    # Each with its home, the oldest first.
    commands: list = field(default_factory=list)
    # Since when nothing has been done to it that may cost it a job.
    calm_since: float = inf
    # While it is stopped: from when nothing may be bought for it, and when its pods must be gone.
    idle_from: float = inf
    podless_from: float = inf
    # By home, until when `status` may not have heard of a kill.
    unaware_until: dict = field(default_factory=dict)
    # How often a process that may have had its requests in flight has ended.
    cuts: int = 0
    # Once it is deleted: what `delete` said that it had spent, and when.
    spent: float | None = None
    died: float = inf


@dataclass
class Run:
    name: str
    pods: int
    tinker: bool
    schedule: str
    lives: list = field(default_factory=list, repr=False)

    @property
    def life(self):
        return self.lives[-1] if self.lives and self.lives[-1].spent is None else None

    @property
    def state(self):
        return self.life.state if self.life else "absent"


def soon(check, seconds=PATIENCE):
    """Until it passes, for what is true only once the news has got round."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)


class Model:
    def __init__(self, world, runs):
        self.world, self.runs = world, runs
        # What pods may be charged beyond their bill, because a kill hid a create or a delete.
        self.hidden_usd = Counter()

    def pool_of(self, run):
        """The runs whose pods the stand-in cannot tell from this one's."""
        return [each for each in self.runs if each.pods == run.pods]

    def living(self):
        return [run for run in self.runs if run.life]

    def check(self):
        for run in self.runs:
            self.check_idle(run)
        self.check_pods()
        for run in self.living():
            self.check_status(run)
            self.check_unharmed(run)
            self.check_tinker_bill(run)
        for pods in {run.pods for run in self.runs}:
            self.check_pods_bill([run for run in self.runs if run.pods == pods])
        for home in range(2):
            listed = {each["name"] for each in self.world.read(home, "status")}
            assert listed & set(JOB_SECONDS) == {run.name for run in self.living()}

    def check_idle(self, run):
        """Nothing is bought or begun for a run that no command drives."""
        world, since = self.world, _idle_from(run)
        assert not world.charges_of(run.name, since), f"Tinker billed {run.name}, {run.state}"
        assert not world.jobs_of(run.name, since), f"a job began for {run.name}, {run.state}"
        since = max(map(_idle_from, self.pool_of(run)))
        assert not world.pods(since, run.pods), f"a pod was rented for {run.name}, {run.state}"

    def check_pods(self):
        now = time.time()
        for run in self.runs:
            due = max(map(_podless_from, self.pool_of(run)))
            for pod in self.world.pods(limit=run.pods):
                late = (pod.ended or now) - due
                assert late <= 0, f"a pod outlived {run.name}, {run.state}, by {late:.1f} s"

        def listed():
            before = {pod.id for pod in self.world.runpod.existing}
            pods = self.world.read(1, "pods")
            assert {pod["id"] for pod in pods} == before, "`pods` differs from Runpod's list"
            assert None not in {pod["run"] for pod in pods}, "a pod belongs to no run"
            return pods

        payers = {pod["run"] for pod in soon(listed, 30)}
        allowed = {run.name for run in self.runs if _podless_from(run) > now}
        assert payers <= allowed, f"{payers - allowed} has a pod, and is stopped"

    def check_status(self, run):
        life = run.life
        for home in range(2):
            asked, said = time.time(), self.world.status(home, run.name)
            states = {life.state}
            if life.state == "interrupted" and asked < life.unaware_until.get(home, 0):
                states.add("running")
            where = f"{run.name} is {life.state}, and home {home} says"
            assert said["state"] in states, f"{where} {said['state']}: {said['error']}"
            assert said["paused_by"] == life.paused_by, f"{where} paused by {said['paused_by']}"
            budget = said["budget"]
            assert budget["cap_usd"] == life.cap, f"{where} {budget}"
            self.check_cap(run, said)
            if life.state != "running" and life.podless_from == life.idle_from:
                assert budget["pods"] == 0, f"{where} {budget}"
        for command, _ in life.commands:
            assert command.process.poll() is None, f"{run.name} ended:\n{command.output}"

    def check_cap(self, run, said):
        promised, ceiling = said["spent_usd"] + said["budget"]["reserved_usd"], run.life.ceiling
        assert promised <= ceiling + CENT, f"{run.name} passed {ceiling:.2f}: {said['budget']}"

    def check_unharmed(self, run):
        jobs = self.world.jobs_of(run.name, run.life.calm_since)
        for job in jobs:
            assert job.done or not job.ended, f"a job of {run.name} was cut off: {job}"
        assert len({job.id for job in jobs}) == len(jobs), f"a job was trained twice: {jobs}"
        episodes = self.world.read(0, "episodes", run.name)
        for episode in episodes:
            assert episode["outcome"] not in {"infra_failed", "job_failed"}, episode
        trained = sum(episode["outcome"] == "trained" for episode in episodes)
        done = {job.id for job in self.world.jobs_of(run.name, run.life.born) if job.done}
        assert trained <= len(done), f"{run.name} has work that no pod did for it"

    def tinker_bill(self, run, life):
        charges = self.world.charges_of(run.name, life.born)
        return TOKEN_USD * sum(each.tokens for each in charges if each.asked < life.died)

    def check_tinker_bill(self, run):
        before, budget = self.tinker_bill(run, run.life), self.world.status(0, run.name)["budget"]
        after = self.tinker_bill(run, run.life)
        said = f"Tinker billed {run.name} {before:.3f} to {after:.3f}, and status has {budget}"
        assert budget["tinker_usd"] + budget["reserved_usd"] >= before - 1e-6, said
        assert budget["tinker_usd"] <= after + run.tinker * run.life.cuts * REQUESTS_USD + 1e-6, (
            said
        )

    def check_pods_bill(self, runs):
        """Of all the runs that a pool has had, the deleted ones too."""
        world, limit = self.world, runs[0].pods
        lives = [(run, life) for run in runs for life in run.lives]

        def agrees():
            before, spent, reserved, cut_off = bill_of(world.pods(limit=limit)), 0, 0, 0
            for run, life in lives:
                if life is run.life:
                    budget = world.status(0, run.name)["budget"]
                    spent += budget["runpod_usd"]
                    reserved += budget["reserved_usd"]
                else:
                    # `delete` gives one sum for both providers.
                    spent += life.spent - self.tinker_bill(run, life)
                    cut_off += run.tinker * life.cuts * REQUESTS_USD
            after = bill_of(pods := world.pods(limit=limit))
            noise = OVER_USD * len(pods)
            unseen = sum(pod.ended_by == "its watchdog" for pod in pods)
            over = (
                noise + CENT + unseen * GRACE * POD_USD_A_SECOND + self.hidden_usd[limit] + cut_off
            )
            # A pod whose create call a kill cut off is known only by its reservation.
            under = UNDER_USD * len(pods) + CENT + (reserved if self.hidden_usd[limit] else 0)
            said = f"Runpod billed {before:.2f} to {after:.2f}, and status has {spent:.2f}"
            assert before - under <= spent <= after + over, f"{said}, in the pool of {limit}"
            return after

        bill = soon(agrees, 30)
        bill += sum(self.tinker_bill(run, life) for run, life in lives)
        caps = sum(life.ceiling for _, life in lives)
        assert bill <= caps + CENT, f"the bill is {bill:.2f}, under caps of {caps:.2f}"
        for run in filter(lambda run: run.life, runs):
            done = [job for job in world.jobs_of(run.name, run.life.born) if job.done]
            least = POD_USD_A_SECOND * sum(job.ended - job.began for job in done)
            paid = world.status(0, run.name)["budget"]["runpod_usd"]
            assert paid >= least, f"{run.name} paid {paid:.2f} for jobs of {least:.2f}"


def _idle_from(run):
    return run.lives[-1].idle_from if run.lives else 0


def _podless_from(run):
    return run.lives[-1].podless_from if run.lives else 0
