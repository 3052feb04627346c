"""A whole episode through `trainsmith mcp`, with its client and then its server killed."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.command import command_words, logged, survivors, trainsmith
from tests.support.marked import marks_in, sft, write_rows
from tests.support.mcp_client import connected
from tests.support.waiting import eventually
from trainsmith.runs.run import open_run, run_names
from trainsmith.store.home import Home

FLAGS = ("--preset=nano", "--seed=1", "--set=job.base_models=nano-small", "--set=compute.pods=1")
START = {"task": "marked.csv", "test": "final.csv", "description": "Name the place."}
RL = "[prime_rl]\nmax_steps = 1\nseq_len = 99\norchestrator = {batch_size = 4, group_size = 4}\n"
# The pause is the moment at which to kill.
ENVIRONMENT = """\
import time

import verifiers as vf
from task import scorer


def load_environment():
    time.sleep(2)
    return vf.SingleTurnEnv(dataset=scorer.dataset(), rubric=vf.Rubric(funcs=[scorer.reward]))
"""


def submission(config):
    return [("write_file", {"path": "config.toml", "content": config}), ("submit_job", {})]


def processes_in(folder, word):
    """Those that this test's clients have started, since no other works in its folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder) and word in command_words(process):
                found += [process, *process.children(recursive=True)]
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path)
    yield tmp_path
    kill(processes_in(tmp_path, "trainsmith_cli.mcp.driver"))


async def test_an_episode_outlives_its_client_and_its_server(folder):
    home, driver = folder / "home", "trainsmith_cli.mcp.driver"

    def begun():
        return Counter(event["job"] for event in logged(home, "training_started"))

    calls = [
        ("start_episode", START),
        *submission(sft(steps=2)),
        ("write_file", {"path": "environment.py", "content": ENVIRONMENT}),
        *submission(sft("round-1") + RL),
    ]
    given = json.dumps([str(folder), FLAGS, calls])
    first = psutil.Popen([sys.executable, "-m", "tests.support.mcp_client", given])
    await eventually(lambda: len(begun()) == 2 or first.poll() is not None, seconds=300)
    left_behind = first.children(recursive=True)
    first.kill()
    assert first.wait() == -9, (folder / "answers.txt").read_text()
    assert "Round 2" not in (folder / "answers.txt").read_text()
    assert not await asyncio.to_thread(survivors, left_behind, 120), "all leave after the round"

    async with connected(folder, *FLAGS) as client:
        told = await client.call("start_episode", **START | {"description": "Other words."})
        assert "Task: Name the place." in told and "Round 1 of 3" in told and "Round 2 of 3" in told
        await client.call("write_file", path="config.toml", content=sft("round-2", 3, 1e-9) + RL)
        waiting = asyncio.create_task(client.call("submit_job"))
        await eventually(lambda: len(begun()) == 3)
        kill(processes_in(folder, "mcp") + processes_in(folder, driver))
        with pytest.raises(Exception, match="Connection closed"):
            await waiting
    (name,) = run_names(Home(home).store)
    rounds = (run := open_run(name, home)).step(0)[0].rounds()
    assert [played.is_finished() for played in rounds] == [True, True, False]

    async with connected(folder, *FLAGS) as client:
        starting = asyncio.create_task(client.call_once("start_episode", **START))
        await eventually(lambda: client.progress)
        assert "did nothing" in await client.call_once("wait", seconds=1)
        await starting
        ending = await client.call("wait")
        assert "the episode is over" in await client.call("list_files")
    assert [begun()[played.job_id(run.uid)] for played in rounds] == [1, 1, 2]

    model = folder / "marked-model"
    best = json.loads((model / "scores.json").read_text())["best"]
    assert f"On 20 test rows, the model of round 3 scores {best['fresh']:.3f}" in ending
    assert best["fresh"] > 0.5 and (model / "model.safetensors").exists()
    assert [job.name for job in sorted(model.glob("job*"))] == ["job", "job-round-1", "job-round-2"]
    assert not list(home.glob("store/runs/*/steps/*/*/weights/*/*"))

    rows = trainsmith(home, "episodes", name, "--chat").stdout
    assert [m["role"] for m in json.loads(rows)["messages"]][:4] == [
        *("system", "user", "assistant", "tool")
    ]
    family, answers = run.config.tasks.families[0], (folder / "answers.txt").read_text()
    jobs = "".join(file.read_text() for file in model.glob("job*/*"))
    assert marks_in(answers, family, "dev")
    assert not marks_in(answers + jobs + rows, family, "hidden", "test")
