"""Fixtures that several folders share. tests/conftest.py loads them as a plugin.

Those that need torch import it themselves, since pytest's first process runs no test.
"""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import structlog

from activities import policies
from tests.support.fake_runpod import fake_runpod
from tests.support.scripted import ScriptedPolicy
from tests.support.scripts import SEED
from tests.support.workers import standing, start_run
from trainsmith.compute import delete_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.settings import resolve
from workers.queues import controller_workers, model_workers


@pytest.fixture
def tinker_fake(tmp_path):
    from tests.support.policies import fake_tinker

    with fake_tinker(tmp_path / "fake") as fake:
        yield fake


@pytest.fixture
def new_policy(tinker_fake, home):
    from tests.support.policies import policy_maker

    return policy_maker(home.store, {"agent.policy": "tinker"})


@pytest.fixture(scope="session")
def engine(sandbox):
    from trainsmith.engine.builtin import BuiltinEngine

    return BuiltinEngine(sandbox)


@pytest.fixture
def scripted(client, home, sandbox, monkeypatch):
    """Serves a run whose agent follows `scripts`, or with none, is the real nano agent."""

    @asynccontextmanager
    async def serving(scripts, **more):
        settings = {
            "seed": SEED,
            "steps": 1,
            "tasks.per_step": 1,
            "tasks.group_size": len(scripts),
            "tasks.variants": 1,
            "eval.items": 20,
            "compute.pods": 1,
            # Many of these runs never need a pod, and one takes seconds to boot.
            "compute.schedule": "first-come",
            "retry.attempts": 2,
            "agent.max_turns": 4,
            "agent.max_turn_tokens": 3000,
            "agent.max_context_tokens": 9000,
            "sandbox.train_cpu_seconds": 3,
            "sandbox.memory_mb": 128,
            **more,
        }
        policy, compute = None, LocalCompute(home)
        if scripts:
            policy = ScriptedPolicy(resolve(settings), scripts)
            monkeypatch.setattr(policies, "open_policy", lambda _: policy)
        async with AsyncExitStack() as running:
            access = await running.enter_async_context(standing(client, home))
            workers = controller_workers(client, access, compute, sandbox)
            running.callback(lambda: [delete_pod(compute, home.store, n) for n in compute.names()])
            for worker in workers + model_workers(client, access):
                await running.enter_async_context(worker)
            yield await start_run(client, home, settings), policy, compute

    return serving


@pytest.fixture
def runpod(tmp_path, _plain_logs):
    """With light pods, which cost ten cents a second."""
    with fake_runpod(tmp_path / "runpod") as fake:
        fake.prices = {gpu: 450 * price for gpu, price in fake.prices.items()}
        yield fake


@pytest.fixture
def _plain_logs():
    """structlog's own default draws each traceback with its locals, which stalls the light pods."""
    structlog.configure(processors=[structlog.processors.KeyValueRenderer()])
    yield
    structlog.reset_defaults()
