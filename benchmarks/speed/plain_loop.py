"""A run's first step with no Temporal: the same calls, runners and store, from one asyncio loop.

Its arguments are the run's name and its settings, each as `key=value`.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib import import_module

import psutil

from activities.policies import Policies
from trainsmith.compute import boot_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.episode.agent.turns import take_turn
from trainsmith.episode.evaluate import score_baseline, score_job
from trainsmith.episode.grade import grade_episode
from trainsmith.episode.train import train_job
from trainsmith.episode.validate import validate_job
from trainsmith.errors import Unmeasured, never_interrupt
from trainsmith.loop.plans import work_left
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import update_agent
from trainsmith.loop.warm_start import start_agent
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import BaselineRef, Lease, TurnEnd
from trainsmith.runs.run import Run
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import read_settings
from trainsmith.store.home import Home
from trainsmith.utils import processes
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.fork_server.__main__ import run_child, wait_to_be_forked
from trainsmith.utils.logs import configure_logs
from workers.queues import SHARED_IMPORTS


class _Copy(psutil.Process):
    def poll(self) -> None:
        """Nothing kills it alone."""

    def wait(self, timeout: float | None = None) -> int:
        return super().wait(timeout) or 0


class OwnForkServer(ForkServer):
    """A copy of this process, so that the plain loop too imports torch only once."""

    def _launch(self, control: socket.socket) -> processes.Process:
        with processes.starting_up():
            for name in self._modules:
                if name.startswith(("trainsmith", "transformers")):
                    import_module(name)
        owner = os.getpid()
        if pid := os.fork():
            return _Copy(pid)
        processes.die_with(owner)
        # Its thread was not copied.
        processes._STARTER = ThreadPoolExecutor(max_workers=1)
        run_child(*wait_to_be_forked(control))
        os._exit(0)


class PlainLoop:
    """The baseline for Temporal: the same work, with no retries and no history."""

    def __init__(self, run: Run, sandbox: Sandbox, compute: LocalCompute) -> None:
        self._run, self._work = run, work_left(run, 0)
        self._baselines: list[asyncio.Task[None]] = []
        self._compute, self._sandbox, self._policies = compute, sandbox, Policies()
        self._pods, self._agent = asyncio.Queue[Lease](), asyncio.Lock()

    async def step(self) -> None:
        """Boot the pods, run the step's episodes, and update the agent."""
        run = self._run
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        booting = asyncio.gather(*map(self._boot, range(run.config.compute.pods)))
        policy = await asyncio.to_thread(self._start_agent)
        self._baselines = [asyncio.create_task(self._measure(b)) for b in self._work.baselines]
        await asyncio.gather(booting, *map(self._play, run.to_play(0)))
        await asyncio.to_thread(update_agent, run, 0, policy.of(run), never_interrupt)
        self._compute.delete_own(run.store)

    def _start_agent(self) -> Policies:
        start_agent(self._run, self._policies.of(self._run), never_interrupt)
        return self._policies

    async def _boot(self, number: int) -> None:
        run, name = self._run, f"pod-{number}"
        await asyncio.to_thread(
            boot_pod, self._compute, run.store, name, run.config.compute, never_interrupt
        )
        self._pods.put_nowait(Lease(pod=name, number=1))

    @asynccontextmanager
    async def _lease(self) -> AsyncIterator[Lease]:
        yield (lease := await self._pods.get())
        self._pods.put_nowait(Lease(pod=lease.pod, number=lease.number + 1))

    async def _measure(self, baseline: BaselineRef) -> None:
        async with self._lease() as lease:
            await asyncio.to_thread(score_baseline, self._run, baseline, lease, never_interrupt)

    async def _measured(self, places: list[int]) -> None:
        await asyncio.gather(*(self._baselines[place] for place in places))

    async def _play(self, episode: StoredEpisode) -> None:
        if await self._needs_training(episode):
            async with self._lease() as lease:
                await asyncio.to_thread(self._train_and_score, episode, lease)
        await self._measured(self._work.graded[episode.assignment.id])
        await asyncio.to_thread(grade_episode, self._run, episode)

    async def _needs_training(self, episode: StoredEpisode) -> bool:
        run, limits = self._run, self._run.config.agent
        agent, turn = self._policies.agent_of(run), -1

        def submit() -> TurnEnd:
            """Go on from the turn after the last that was finished."""
            nonlocal turn
            end: TurnEnd = "continued"
            while end == "continued" and turn + 1 < limits.max_turns:
                end = take_turn(run, episode, turn + 1, agent, never_interrupt)
                turn += 1
            return end

        async def write() -> TurnEnd:
            async with self._agent:
                return await asyncio.to_thread(submit)

        for _ in range(limits.max_attempts):
            try:
                end = await write()
            except Unmeasured:
                await self._measured(self._work.shown[episode.assignment.id])
                end = await write()
            if end != "submitted":
                return False
            job = await asyncio.to_thread(validate_job, run, episode, turn, self._sandbox)
            if job.valid:
                return job.needs_training
        return False

    def _train_and_score(self, episode: StoredEpisode, lease: Lease) -> None:
        if train_job(self._run, played := episode.round(0), lease, lambda _: None, never_interrupt):
            score_job(self._run, played, lease, never_interrupt)


if __name__ == "__main__":
    place = Home.from_environment()
    configure_logs(place.log("plain"))
    with Sandbox(place) as warm:
        warm.start_soon()
        with OwnForkServer(SHARED_IMPORTS, place.log("plain")) as fork_server:
            pods = LocalCompute(place, fork_server.start)
            opened = create_or_resume(place.store, read_settings(None, sys.argv[2:]), sys.argv[1])
            asyncio.run(PlainLoop(opened, warm, pods).step())
