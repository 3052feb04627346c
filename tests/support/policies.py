"""Policies for tests, and a fake Tinker that really trains the nano agent."""

from contextlib import contextmanager

import pytest

from tests.support.fake_tinker import FakeTinker
from tests.support.loopback import serving, tinker_variables
from trainsmith.config import AgentConfig
from trainsmith.policy.factory import open_policy
from trainsmith.policy.local import LocalPolicy
from trainsmith.runs.records import RunRecord
from trainsmith.runs.run import Run, record_slot
from trainsmith.settings import resolve
from trainsmith.store.folder import FolderStore

PRICES = {f"tinker.{kind}_price": 1 for kind in ("prefill", "sample", "train")}
ON_TINKER = {"agent.policy": "tinker", "budget.usd": 1000, **PRICES}


def policy_maker(store, settings):
    def make(name="a"):
        config = resolve({"seed": 1, **settings})
        record_slot(store, name).write(RunRecord(config=config, uid=name))
        return open_policy(Run(store, name))

    return make


@contextmanager
def fake_tinker(folder):
    brain = LocalPolicy(FolderStore(folder), "brain", AgentConfig(), 1)
    fake = FakeTinker(brain, "nano-agent", context=2048)
    with serving(fake.app) as url, pytest.MonkeyPatch.context() as patch:
        for name, value in tinker_variables(url).items():
            patch.setenv(name, value)
        yield fake
