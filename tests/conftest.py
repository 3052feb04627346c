import os

import pytest
from hypothesis import settings

from benchmarks.loopback import tinker_variables
from trainsmith.home import Home
from trainsmith.sandbox.host import Sandbox

ACCOUNTS = ("TEMPORAL_", "TINKER_", "OPENAI_", "HF_TOKEN")

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all the system tests, since two stacks at once would starve each other."""
    for item in items:
        if item.path.parent.name == "system":
            item.add_marker(pytest.mark.xdist_group("system"))


@pytest.fixture(scope="session", autouse=True)
def _own_state_only(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(ACCOUNTS)]:
            patch.delenv(name)
        patch.setenv("TRAINSMITH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("HF_TOKEN_PATH", os.devnull)
        # Without an address the SDK would call the real service.
        for name, value in tinker_variables("http://127.0.0.1:9").items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSMITH_HOME", str(tmp_path / "home"))
    return Home.from_environment()


@pytest.fixture(scope="session")
def sandbox(_own_state_only):
    with Sandbox() as warm:
        yield warm
