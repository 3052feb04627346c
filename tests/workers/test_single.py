"""`trainsmith worker` as a process. `make acceptance` trains whole runs on such workers."""

import asyncio
import json
import signal
import subprocess
import sys
from typing import get_args

import httpx
import pytest
from temporalio.client import Client

from tests.support.command import started
from tests.support.waiting import eventually
from tests.support.workers import events
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith_cli.main import main
from workers.connection import connect, external_address
from workers.queues import SLOTS

HEAVY = {"torch", "transformers", "verifiers", "tinker", "openai", "workflows.episode"}
LOADED = """
import pathlib, sys
from trainsmith_cli.operate import worker
from workers import queues
queues.import_models([sys.argv[1]])
queues._activities(sys.argv[1], queues.Resources(queues.Access(None, None, ""), compute=object()))
print(*sys.modules)
"""


def test_every_queue_has_a_concurrency():
    assert set(get_args(Queue)) == set(SLOTS)


@pytest.mark.parametrize("queue", ["trainsmith", "probe", "train", "pool"])
def test_a_queue_with_no_model_loads_none(queue):
    loaded = subprocess.check_output([sys.executable, "-c", LOADED, queue], text=True).split()
    assert HEAVY.intersection(loaded) == set()


async def test_a_worker_is_seen_measured_and_drained(server, client, home, monkeypatch, capsys):
    async def queues():
        assert await asyncio.to_thread(main, ["status", "--queues", "--json"]) == 0
        return {row["queue"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}

    async def update_waits():
        return (await queues())["update"]["backlog"] == 1

    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    words = ("worker", "--queue=trainsmith", "--concurrency=3", "--metrics=0", "--health=0")
    with started(home.path, *words, TEMPORAL_ADDRESS=server.address) as worker:
        (began,) = await eventually(lambda: events(worker, "worker_started"))
        await client.start_workflow(
            "OuterLoop", {"compute.schedule": "first-come"}, id="a", task_queue=WORKFLOW_QUEUE
        )
        await eventually(update_waits)
        pollers = {name: row["pollers"] for name, row in (await queues()).items() if row["pollers"]}
        assert pollers == {"trainsmith": [began["identity"]]}
        assert await asyncio.to_thread(main, ["status", "a"]) == 0
        assert "No worker polls agent, " in capsys.readouterr().out

        with httpx.Client(trust_env=False) as http:
            health = http.get("http://{}:{}/health".format(*began["health"]))
            metrics = http.get(f"http://{began['metrics']}/metrics").text.splitlines()
        assert (health.status_code, health.json()["state"]) == (200, "polling")
        assert any("activity_execution_latency" in m and "open_run" in m for m in metrics)
        assert any("slots_available" in m and '"ActivityWorker"' in m for m in metrics)

        worker.process.send_signal(signal.SIGTERM)
        await asyncio.to_thread(worker.finish)
    (finished,) = events(worker, "activity_finished")
    assert (finished["run"], finished["activity"], began["slots"]) == (
        "a",
        "open_run",
        {"trainsmith": 3},
    )
    assert [json.loads(line)["event"] for line in worker.output.splitlines()][
        -1
    ] == "worker_stopped"


async def test_temporal_clouds_variables_reach_the_sdk(monkeypatch):
    async def record(**options):
        return options

    given = {"ADDRESS": "127.0.0.1:9", "NAMESPACE": "mine.a1b2c", "API_KEY": "dummy-temporal-key"}
    for name, value in given.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", value)
    monkeypatch.setattr(Client, "connect", record)
    options = await connect(external_address())
    assert [options[name] for name in ("target_host", "namespace", "api_key")] == [*given.values()]
    assert options["tls"]
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    assert "api_key" not in await connect("127.0.0.1:9"), "it is not for the embedded server"
