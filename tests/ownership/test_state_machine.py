"""Random moves on two paid runs from two homes, with every promise checked after each move.

The moves depend on the seed alone. Their timing does not, so a failure may need a few tries:

    TRAINSMITH_FIRST_SEED=7 TRAINSMITH_SEQUENCES=1 TRAINSMITH_MOVES=20 pytest -s tests/ownership
"""

import asyncio
import json
import os
import random
import signal
import time
from math import inf

import pytest

from tests.ownership.model import (
    CENT,
    LAG,
    NEW_POD_USD,
    NEWS_SECONDS,
    PATIENCE,
    UNATTENDED_SECONDS,
    Life,
    Model,
    Run,
    soon,
)
from tests.ownership.world import (
    JOB_SECONDS,
    PAID,
    POD_USD_A_SECOND,
    TINKER,
    TOKEN_USD,
    bill_of,
    world_in,
)
from tests.support.command import survivors
from tests.support.renting import as_flags
from trainsmith.store.home import Home
from workers.binary import temporal_binary
from workers.server import EmbeddedServer

FIRST_SEED = int(os.environ.get("TRAINSMITH_FIRST_SEED", 14))
SEQUENCES = int(os.environ.get("TRAINSMITH_SEQUENCES", 1))
MOVES = int(os.environ.get("TRAINSMITH_MOVES", 6))

# What a new cap leaves to spend: more than a sequence can, a pod for a few jobs, or no pod at all.
ROOM = {"roomy": 5000, "tight": NEW_POD_USD + 0.5, "spent": 0.3}
SMALL = {"seed": 1, "tasks.variants": 1, "eval.items": 2, "compute.pods": 1, "agent.max_turns": 1}
FREE = {
    "run": ["--steps=1", *as_flags(SMALL | {"tasks.per_step": 1, "tasks.group_size": 2})],
    "eval": ["--against=untrained,unchanged", "--family=calc_chain", "--tasks=2", *as_flags(SMALL)],
}


def ended(command, status):
    def has_ended():
        assert command.process.poll() is not None, f"it does not end:\n{command.output}"

    soon(has_ended)
    assert command.process.returncode == status, f"it should exit {status}:\n{command.output}"
    return command.output


class Machine(Model):
    """Each move is made through the command, waits for its stated effect, and tells the model."""

    def legal(self, chance):
        """Each with its weight."""
        home, flag = chance.randrange(2), chance.random() < 0.5
        stopped = any(run.state not in {"running", "absent"} for run in self.runs)
        yield 3 if stopped else 1, ("free", home, chance.choice(list(FREE)))
        for run in self.runs:
            commands = len(run.life.commands) if run.life else 0
            if commands < 2:
                yield 1, ("set_cap", run.name, home, chance.choice(list(ROOM)))
            if commands < 2 and run.state != "running":
                yield 12 if not run.lives else 5, ("start", run.name, home)
            if not commands:
                yield 1, ("cut_short", run.name, home, chance.choice(["ctrl_c", "kill"]))
            if commands:
                yield 2, ("ctrl_c", run.name)
                yield 3, ("kill", run.name)
            if run.state in {"running", "interrupted"}:
                yield 1.5, ("pause", run.name, home, flag)
            if run.state in {"running", "interrupted", "paused"}:
                yield 1, ("cancel", run.name, home, flag)
            if run.life:
                yield 1, ("delete", run.name, home)
            if run.state == "interrupted" and run.life.podless_from > run.life.idle_from:
                yield 3, ("wait_out", run.name)

    def play(self, move, *details):
        named, began = {run.name: run for run in self.runs}, time.time()
        getattr(self, move)(*(named.get(detail, detail) for detail in details))
        now = time.time()
        for run in self.runs:
            if run.state == "running":
                self.wait_for_job(run, began if move == "start" else now)
        self.check()

    def wait_for_job(self, run, since):
        self.wait_for(run, lambda: self.world.jobs_of(run.name, since), "a new job")

    def wait_for(self, run, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for command, _ in run.life.commands:
                assert command.process.poll() is None, f"it ended before {what}:\n{command.output}"
            assert time.monotonic() < deadline, f"{run.name} never got as far as {what}"
            time.sleep(0.05)

    def launch(self, run, home, room=None):
        """With no `room` it keeps its cap, unless it has met that."""
        life = run.life
        if life is None:
            cap = round(ROOM[room or "roomy"], 2)
            settings = PAID | (TINKER if run.tinker else {}) | {"budget.usd": cap}
            settings |= {"compute.pods": run.pods, "job.max_seconds": JOB_SECONDS[run.name]}
            settings["compute.schedule"] = run.schedule
            run.lives.append(life := Life(time.time(), cap, cap))
            words = ["run", f"--name={run.name}", *as_flags(settings)]
        else:
            words = ["resume", run.name]
            if room := room or (life.cap < ROOM["roomy"] and "roomy"):
                life.cap = round(self.world.status(home, run.name)["spent_usd"] + ROOM[room], 2)
                words.append(f"--cap={life.cap}")
        life.state, life.paused_by = "running", None
        life.idle_from = life.podless_from = inf
        life.commands.append((command := self.world.begin(home, *words), home))
        if words[-1].startswith("--cap"):
            self.await_cap(run, home)
        return command

    def await_cap(self, run, home):
        def taken():
            said = self.world.status(home, run.name)
            assert said["budget"]["cap_usd"] == run.life.cap
            return said["spent_usd"] + said["budget"]["reserved_usd"]

        # A reservation that was being made under the old cap may still land.
        promised = soon(taken)
        time.sleep(1)
        run.life.ceiling = max(run.life.cap, min(run.life.ceiling, max(promised, taken())))

    def start(self, run, home, room=None):
        began, command = time.time(), self.launch(run, home, room)
        self.wait_for(run, lambda: f"ing {run.name}: " in command.output, "its first words")
        self.wait_for_job(run, began)
        run.life.calm_since = min(run.life.calm_since, time.time())

    def set_cap(self, run, home, room):
        if room == "roomy":
            self.start(run, home, room)
            return
        command, deadline = self.launch(run, home, room), time.monotonic() + PATIENCE
        # A run stops well short of its cap, so a reservation that passes it shows only meanwhile.
        while command.process.poll() is None and time.monotonic() < deadline:
            if f"ing {run.name}: " in command.output:
                self.check_cap(run, self.world.status(home, run.name))
            time.sleep(0.5)
        self.see_off(run, 3)
        self.stopped(run, "paused", "cap")

    def cut_short(self, run, home, how):
        """While its first pod boots, unless it finds one warm."""
        world, began = self.world, time.time()
        self.launch(run, home)
        self.wait_for(
            run, lambda: world.pods(began, run.pods) or world.jobs_of(run.name, began), "a pod"
        )
        getattr(self, how)(run)

    def ctrl_c(self, run):
        """On the older of its commands. If it has another, it goes on."""
        command, _ = run.life.commands.pop(0)
        command.process.send_signal(signal.SIGINT)
        ended(command, 130)
        self.note_cut()
        if not run.life.commands and run.state == "running":
            self.stopped(run, "interrupted")

    def kill(self, run):
        life, homes = run.life, {home for _, home in run.life.commands}
        processes = [process for command, _ in life.commands for process in command.tree()]
        for command, _ in life.commands:
            command.process.kill()
        for command, _ in life.commands:
            command.process.wait()
        now, life.commands = time.time(), []
        assert survivors(processes, 30) == []
        self.note_cut()
        if life.state != "running":
            return
        self.note_hidden_calls(run, now)
        self.stopped(run, "interrupted")
        life.idle_from, life.podless_from = now + LAG, now + UNATTENDED_SECONDS + LAG
        life.unaware_until = {home: now + NEWS_SECONDS for home in range(2) if homes - {home}}
        for home in set(range(2)) - set(life.unaware_until):
            assert self.world.status(home, run.name)["state"] == "interrupted"

    def note_hidden_calls(self, run, killed):
        """A create or a delete that was never answered may be charged until the pod's deadline."""
        budget = self.world.status(0, run.name)["budget"]
        pods = self.world.pods(limit=run.pods)
        deleted = sum(pod.ended > killed - LAG for pod in pods if pod.ended)
        ordered = budget["reserved_usd"] > NEW_POD_USD - 2 * POD_USD_A_SECOND
        hidden = min(deleted, budget["pods"]) + ordered * (run.pods - budget["pods"])
        self.hidden_usd[run.pods] += hidden * UNATTENDED_SECONDS * POD_USD_A_SECOND

    def wait_out(self, run):
        """Until a killed run's pods must be gone, and every home must know."""
        life = run.life
        time.sleep(max(0, max(life.podless_from, *life.unaware_until.values()) + 1 - time.time()))

    def pause(self, run, home, wait):
        ended(self.world.begin(home, "pause", run.name, *["--wait"] * wait), 0)
        if not wait:
            soon(lambda: self.check_stopped(run, home, "paused"))
        self.stopped(run, "paused", "user")

    def cancel(self, run, home, wait):
        ended(self.world.begin(home, "cancel", run.name, *["--wait"] * wait), 0)
        gone = time.time()
        self.check_no_pod(run)
        self.see_off(run, 1)
        soon(lambda: self.check_stopped(run, home, "cancelled"))
        self.stopped(run, "cancelled", at=gone)

    def delete(self, run, home):
        life = run.life
        output = ended(self.world.begin(home, "delete", run.name, "--yes", "--json"), 0)
        gone = time.time()
        self.check_no_pod(run)
        self.see_off(run, 1)
        self.stopped(run, "deleted", at=gone)
        [said] = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
        assert said["name"] == run.name and said["spent_usd"] <= life.ceiling + CENT
        life.spent, life.died = said["spent_usd"], gone

    def free(self, home, kind):
        name = f"free-{len(list(self.world.homes[home].glob('output-*')))}-{home}"
        ended(self.world.begin(home, kind, f"--name={name}", *FREE[kind]), 0)
        said = self.world.status(home, name)
        assert (said["state"], said["spent_usd"]) == ("finished", 0)

    def see_off(self, run, status):
        while run.life.commands:
            ended(run.life.commands.pop()[0], status)
        self.note_cut()

    def note_cut(self):
        for run in self.living():
            run.life.cuts += 1

    def stopped(self, run, state, paused_by=None, at=None):
        life, at = run.life, at or time.time()
        life.state, life.paused_by, life.calm_since = state, paused_by, inf
        life.idle_from, life.podless_from = min(life.idle_from, at), min(life.podless_from, at)

    def check_stopped(self, run, home, state):
        assert self.world.status(home, run.name)["state"] == state
        self.check_no_pod(run)

    def check_no_pod(self, run):
        assert run.name not in {pod["run"] for pod in self.world.read(0, "pods")}

    def ledger(self):
        gone = (life.spent or 0 for run in self.runs for life in run.lives)
        return sum(gone) + sum(self.world.status(0, r.name)["spent_usd"] for r in self.living())

    def wind_up(self):
        for run in self.living():
            if run.state != "cancelled":
                yield "cancel", run.name, 0, True


@pytest.fixture
def world(bucket, tmp_path, monkeypatch):
    server = EmbeddedServer(Home(tmp_path / "server"), temporal_binary())
    asyncio.run(server.start())
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TRAINSMITH_STORE", bucket)
    try:
        with world_in(tmp_path) as made:
            yield made
    finally:
        server.stop()


@pytest.mark.slow
@pytest.mark.timeout((MOVES + 2) * PATIENCE)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEQUENCES))
def test_every_promise_holds_after_every_move(world, seed):
    chance, began = random.Random(seed), time.time()
    pods = chance.choice([(1, 2), (2, 1), (2, 2), (2, 2), (1, 1)])
    # One keeps its pods between steps, and the other buys new ones for each.
    schedule = chance.choice(["first-come", "planned"])
    runs = [Run("a", pods[0], True, schedule), Run("b", pods[1], chance.random() < 0.7, schedule)]
    machine, moves, verdict = Machine(world, runs), [], "FAILED"
    print(f"\nseed {seed}: {runs}")

    def play(move):
        moves.append(" ".join(map(str, move)))
        print(f"{time.time() - began:6.1f} s  {moves[-1]}", flush=True)
        machine.play(*move)

    try:
        for _ in range(MOVES):
            weights, legal = zip(*machine.legal(chance), strict=True)
            play(*chance.choices(legal, weights))
        for move in machine.wind_up():
            play(move)
        assert world.runpod.existing == []
        for run in machine.living():
            assert world.status(0, run.name)["budget"]["reserved_usd"] == 0
        verdict = f"passed with ${machine.ledger():.2f} in the ledger"
    finally:
        if verdict == "FAILED":
            print(world.story(began))
        bill = bill_of(world.pods()) + TOKEN_USD * world.tinker.billed_tokens
        print(
            f"seed {seed} {verdict}: billed ${bill:.2f}, {len(world.pods())} pods, "
            f"{len(world.jobs)} jobs, {time.time() - began:.0f} s: {'; '.join(moves)}"
        )
