import asyncio
import json
import os
import uuid
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from tests.stored.homes import OLD, unpack_finished_run
from tests.support import warm
from tests.support.browser import chromium, new_tab
from tests.support.contracts import UNCHECKED
from tests.support.loopback import runpod_variables, s3_variables, tinker_variables
from tests.support.s3 import BUCKET, seaweedfs
from trainsmith.runs.run import open_run
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home
from trainsmith.utils.processes import starting_up
from workers.binary import temporal_binary
from workers.connection import connect
from workers.server import EmbeddedServer

ACCOUNTS = ("TEMPORAL_", "TINKER_", "OPENAI_", "HF_TOKEN", "RUNPOD_", "AWS_", "WANDB_")
ACCOUNTS += ("TRAINSMITH_STORE", "TRAINSMITH_RUNNER", "TRAINSMITH_TEMPORAL_UI")
# Whole stacks run one after another, since several at once would starve each other.
STACKS = {"test_run_command", "test_hosted_run", "test_up", "test_studies"}
# These begin first, or the other workers would wait for them at the end.
LONGEST = (
    *("stacks", "workflows/test_pool_faults", "ownership/test_owners", "engine/test_prime_rl"),
    *("system/test_teach_data", "cheating/test_cheating", "workflows/test_episodes"),
    *("stored/test_interrupted", "workflows/test_rounds", "workflows/test_schedules"),
    *("system/test_mcp", "system/test_steering", "system/test_reruns", "results/test_report"),
    # These mostly wait, which costs nothing while others keep the cores busy.
    *("policy/test_tinker_faults", "store/test_store", "compute/test_runpod"),
    *("sandbox/test_sandbox", "workflows/test_pod_pool", "workers/test_single"),
    *("workers/test_web_ui", "billing/test_budget", "loop/test_checkpoints"),
)
# The folders and files whose programs do their own imports, as a user's do.
COLD = {"acceptance", "conformance", "cheating", "sandbox", "utils", "test_run_command"}

pytest_plugins = ["tests.support.fixtures"]

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Here and not in a fixture, since libraries read some of these as they are imported."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name in [name for name in os.environ if name.startswith(ACCOUNTS)]:
        patch.delenv(name)
    # Without an address the SDKs would call the real services.
    nowhere = "http://127.0.0.1:9"
    variables = tinker_variables(nowhere) | runpod_variables(nowhere) | s3_variables(nowhere)
    variables |= {"WANDB_BASE_URL": nowhere, "WANDB_ERROR_REPORTING": "false"}
    variables |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_TOKEN_PATH": os.devnull}
    # torch's threads would spin, or wait for each other, on cores that other tests need.
    variables |= {"OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "1"}
    for name, value in variables.items():
        patch.setenv(name, value)
    warm.install()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with starting_up():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each file stays on one worker, to start its servers and fill its caches once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        if item.path.parent.name == "acceptance":
            item.add_marker(pytest.mark.slow)
    if hasattr(config, "workerinput"):
        places = {name: place for place, name in enumerate(LONGEST)}
        items.sort(key=lambda item: places.get(group_of(item), len(places)))


def group_of(item):
    return "stacks" if item.path.stem in STACKS else f"{item.path.parent.name}/{item.path.stem}"


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("TRAINSMITH_CONTRACTS"):
        terminalreporter.section("contracts NOT checked", yellow=True)
        terminalreporter.line(UNCHECKED)


@pytest.fixture(scope="session", autouse=True)
def _own_state_only(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSMITH_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _cold_starts(request):
    with warm.cold() if COLD & {request.path.parent.name, request.path.stem} else nullcontext():
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSMITH_HOME", str(tmp_path / "home"))
    return Home.from_environment()


@pytest.fixture
def nano(home):
    """A finished run of one step that commit 9fa07f4 wrote, in a home of its own."""
    unpack_finished_run(OLD, home)
    return open_run("nano")


@pytest.fixture(scope="session")
def sandbox(_own_state_only):
    with Sandbox() as sandbox:
        with warm.cold():
            sandbox.start()
        yield sandbox


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    """It keeps the cores busy even when idle, so it does not outlive the file that needs it."""
    with seaweedfs(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty store on a real S3 server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    # Or a later test would look for a family on a server that has stopped.
    monkeypatch.setattr("trainsmith.tasks.copies._STORES", {})
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/store"


@pytest.fixture
async def tab():
    """A page in Chromium. `.ci/run` installs it, and so never skips."""
    if chromium() is None:
        pytest.skip("there is no chromium on PATH")
    async with new_tab() as opened:
        yield opened


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A real server for each file, so that no workflow left by one meets another's workers."""
    server = EmbeddedServer(Home(tmp_path_factory.mktemp("server")), temporal_binary())
    asyncio.run(server.start())
    yield server
    server.stop()


@pytest.fixture
async def client(server):
    client = await connect(server.address)
    yield client
    if folder := os.environ.get("TRAINSMITH_RECORD"):
        Path(folder).mkdir(exist_ok=True)
        async for history in client.list_workflows().map_histories():
            entry = {"id": history.workflow_id, "history": history.to_json_dict()}
            Path(folder, f"{history.run_id}.json").write_text(json.dumps(entry))
    async for left in client.list_workflows("ExecutionStatus = 'Running'"):
        handle = client.get_workflow_handle(left.id)
        await asyncio.gather(handle.terminate(), return_exceptions=True)
