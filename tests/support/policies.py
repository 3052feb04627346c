"""Policies for tests, and a fake Tinker that really trains the nano agent."""

from contextlib import contextmanager

import pytest

from benchmarks.fake_tinker import FakeTinker
from benchmarks.loopback import serving, tinker_variables
from trainsmith.config import AgentConfig
from trainsmith.config_loading import resolve
from trainsmith.policy import make_policy
from trainsmith.policy.local import LocalPolicy
from trainsmith.store.folder import FolderStore


def policy_maker(store, settings):
    config = resolve({"seed": 1, **settings})
    return lambda folder="runs/a": make_policy(store, folder, config)


@contextmanager
def fake_tinker(folder):
    brain = LocalPolicy(FolderStore(folder), "brain", AgentConfig(), 1)
    fake = FakeTinker(brain, "nano-agent", context=2048)
    with serving(fake.app) as url, pytest.MonkeyPatch.context() as patch:
        for name, value in tinker_variables(url).items():
            patch.setenv(name, value)
        yield fake
