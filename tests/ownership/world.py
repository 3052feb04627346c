"""Two homes on one server and one bucket, and what the stand-ins saw of each run."""

import io
import json
import os
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import structlog

from tests.support import fake_runpod as site
from tests.support.command import started
from tests.support.fake_pods import IdleEngine
from tests.support.fake_tinker import FakeTinker
from tests.support.jobs import quick_job
from tests.support.loopback import serving, tinker_variables
from tests.support.renting import RENTED
from tests.support.scripted import ScriptedPolicy, write_and_submit
from trainsmith.models.sequences import Completion
from trainsmith.runner import supervisor
from trainsmith_cli.main import main

POLL, WATCHDOG, BOOT, EVAL = 1, 40, 15, 2
# A job's limit is the one thing in its request that tells whose it is.
JOB_SECONDS = {"a": 10, "b": 11}
EPISODES, CONTEXT = 4, 4096
POD_USD_A_SECOND, TOKEN_USD = 0.1, 10e-6
PAID = RENTED | {
    "steps": 1000,
    "tasks.group_size": EPISODES,
    "agent.max_attempts": 1,
    "breaker.tied_share": 1,
    "compute.boot_seconds": BOOT,
    "runpod.gpu_types": [site.A40],
    "runpod.poll_seconds": POLL,
    "runpod.watchdog_seconds": WATCHDOG,
    "runpod.eval_seconds": EVAL,
}
TINKER = {f"tinker.{kind}_price": TOKEN_USD * 1e6 for kind in ("prefill", "sample", "train")}
TINKER |= {"agent.policy": "tinker", "agent.max_turn_tokens": 2000}
TINKER["agent.max_context_tokens"] = CONTEXT


class QuickBrain(ScriptedPolicy):
    """Submits a sound job, or now and then gives up, so that there is something to update on.

    It computes nothing, and is slow enough for a kill to cut a request off.
    """

    def __init__(self):
        super().__init__(SimpleNamespace(steps=0), [])

    def sample(self, checkpoint, prompt, interrupt):
        time.sleep(0.5)
        reply = write_and_submit(quick_job()) if prompt.seed % 4 else "Nothing."
        tokens = [*self._tokenizer.encode(reply), self._tokenizer.eos_token_id]
        return Completion(tokens, [-0.5] * len(tokens), cut_off=False)

    def copy(self, source, optimizer, interrupt):
        return source

    def logprobs(self, checkpoint, batch):
        return [each.logprobs for each in batch]


@dataclass
class Job:
    id: str
    run: str
    pod: str
    began: float
    ended: float | None = None
    done: bool = False


class World:
    def __init__(self, folder, runpod, tinker, commands):
        self.homes = [folder / "home-0", folder / "home-1"]
        self.runpod, self.tinker, self.jobs, self._commands = runpod, tinker, [], commands

    def begin(self, home, *words):
        given = started(self.homes[home], *words, TEMPORAL_ADDRESS=os.environ["TEMPORAL_ADDRESS"])
        return self._commands.enter_context(given)

    def read(self, home, *words):
        """A command that only reads. In this process, since each check makes several."""
        with (
            mock.patch.dict(os.environ, TRAINSMITH_HOME=str(self.homes[home])),
            redirect_stdout(io.StringIO()) as output,
        ):
            assert main([*words, "--json"]) == 0, f"`{' '.join(words)}` failed"
        return [json.loads(line) for line in output.getvalue().splitlines()]

    def status(self, home, name):
        [fields] = self.read(home, "status", name)
        return fields

    def pods(self, since=0, limit=None):
        """All that ever were, or those that were ordered with `compute.pods` at `limit`."""
        pods = [pod for pod in list(self.runpod.pods.values()) if pod.created >= since]
        return [pod for pod in pods if limit in {None, _limit_of(pod)}]

    def jobs_of(self, name, since):
        return [job for job in list(self.jobs) if job.run == name and job.began >= since]

    def charges_of(self, name, since):
        charges = list(self.tinker.charges)
        return [each for each in charges if each.label == f"runs/{name}" and each.asked >= since]

    def story(self, began):
        """Each pod and its jobs, in seconds from `began`."""

        def span(start, end):
            return f"{start - began:.1f} to {f'{end - began:.1f}' if end else 'now'}"

        lines = []
        for pod in self.pods():
            name, life = pod.body["name"], span(pod.created, pod.ended)
            lines.append(f"{name} of {_limit_of(pod)}: {life}, ended by {pod.ended_by}")
            for job in (job for job in list(self.jobs) if job.pod == pod.id):
                what = f"{job.run}'s job {job.id[:6]}"
                lines.append(f"    {what}: {span(job.began, job.ended)}{' done' * job.done}")
        return "\n".join(lines)


def bill_of(pods):
    hourly = ((pod, pod.cost + pod.body["disk"] * site.DISK_PRICE) for pod in pods)
    return sum(((pod.ended or time.time()) - pod.created) * usd / 3600 for pod, usd in hourly)


def _limit_of(pod):
    arguments = json.loads(pod.body["env"][supervisor.ORDERS_VARIABLE])["arguments"]
    return json.loads(arguments[0].removeprefix("--compute="))["pods"]


def _drop(*_):
    raise structlog.DropEvent


@contextmanager
def world_in(folder):
    """`TEMPORAL_ADDRESS` and `TRAINSMITH_STORE` are the caller's to set."""

    class WatchedEngine(IdleEngine):
        def train(self, request, weights, *rest):
            [run] = (k for k, v in JOB_SECONDS.items() if v == request.limits.max_seconds)
            world.jobs.append(job := Job(weights.parent.name, run, self._pod, time.time()))
            try:
                training = super().train(request, weights, *rest)
                job.done = True
                return training
            finally:
                job.ended = time.time()

    tinker = FakeTinker(QuickBrain(), "nano-agent", context=CONTEXT)
    with (
        mock.patch.object(supervisor, "print", lambda *_, **__: None, create=True),
        mock.patch.object(site, "IdleEngine", WatchedEngine),
        site.fake_runpod(folder / "runpod") as runpod,
        serving(tinker.app) as url,
        mock.patch.dict(os.environ, tinker_variables(url)),
        ExitStack() as commands,
    ):
        # What light pods say would be mixed into a command's output.
        structlog.configure(processors=[_drop])
        commands.callback(structlog.reset_defaults)
        # A pod has two GPUs.
        runpod.prices = {site.A40: POD_USD_A_SECOND * 3600 / 2}
        runpod.job_seconds = lambda: 2
        world = World(folder, runpod, tinker, commands)
        yield world
