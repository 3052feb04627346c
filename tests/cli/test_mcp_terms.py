"""What an MCP client may ask for. tests/system plays a whole episode."""

import asyncio
import os
import threading

import pytest
from mcp.shared.memory import create_connected_server_and_client_session

from tests.support.marked import write_rows
from tests.support.renting import RENTED
from trainsmith.billing.spend import Spend
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.runs.records import RunStatus
from trainsmith.runs.run import run_names
from trainsmith_cli.mcp import opening, server
from trainsmith_cli.mcp.opening import Terms, open_study
from trainsmith_cli.mcp.server import Tools, make_server
from trainsmith_cli.mcp.session import Session

NANO = {"preset": "nano"}
FILE = {"task": "marked.csv", "description": "Name the place."}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, home):
    write_rows(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


async def refusal(terms, name, arguments):
    async with create_connected_server_and_client_session(make_server(terms)) as client:
        result = await client.call_tool(name, arguments)
    assert result.isError
    return result.content[0].text


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("start_episode", {**FILE, "cap": 1000}, "cap"),
        ("start_episode", {**FILE, "sandbox.without": ["landlock"]}, "sandbox.without"),
        ("start_episode", {}, "give `task`"),
        ("start_episode", {"task": "marked.csv"}, "give a `description`"),
        ("start_episode", {"task": "absent.csv"}, "there is no file"),
        ("start_episode", {"task": "mine.PY"}, "only the user can name one"),
        ("start_episode", {"task": "../other.csv"}, "must be in"),
        ("start_episode", {"task": "link.csv"}, "must be in"),
        ("start_episode", {"task": "a\0b"}, "is not a path"),
        ("start_episode", {**FILE, "test": "../other.csv"}, "must be in"),
        ("start_episode", {"task": "ledger", "out": "home/store/x"}, "own state"),
        ("start_episode", {"task": "ledger", "out": "."}, "not an empty folder"),
        ("start_episode", {"task": "ledger", "out": ".claude/commands"}, "is hidden"),
        ("start_episode", {"task": "ledger", "test": "final.csv"}, "a family has its own"),
        ("start_episode", {"task": "outside.toml"}, "must be in"),
        ("start_episode", {"task": "hub.toml"}, "only the user can name"),
        ("submit_job", {}, "call start_episode"),
        ("run_shell", {}, "there is no tool"),
    ],
)
async def test_a_bad_call_is_refused_and_starts_nothing(home, folder, name, arguments, words):
    (folder / "link.csv").symlink_to(os.devnull)
    for stem, rows in (("outside", "../other.csv"), ("hub", "hf:some/set")):
        (folder / f"{stem}.toml").write_text(f'description = "Any."\nquestions = "{rows}"')
    assert words in await refusal(Terms(home, NANO), name, arguments)
    assert run_names(home.store) == []


async def test_a_server_with_a_family_takes_no_other_task(home):
    assert "task" in await refusal(Terms(home, NANO, "ledger"), "start_episode", FILE)
    assert open_study(Terms(home, NANO, "ledger"), {})[0].config.tasks.families == ("ledger",)


def test_the_same_file_and_folder_is_the_same_episode(home, folder):
    terms = Terms(home, NANO)
    given = FILE | {"test": "final.csv", "question_column": ["question"]}
    run, out = open_study(terms, given)
    assert (out, run.config.agent.rounds) == (folder / "marked-model", 3)
    for again in (given | {"description": "Other words."}, {"task": "marked.toml"}):
        assert open_study(terms, again)[0].uid == run.uid
    assert open_study(terms, given | {"out": "second"})[0].uid != run.uid
    with pytest.raises(UsageError, match="exists with another `test`"):
        open_study(terms, given | {"test": "marked.csv"})


def test_another_episode_brings_no_new_cap(home, monkeypatch):
    terms = Terms(home, RENTED | {"budget.usd": 10}, "ledger")
    first, _ = open_study(terms, {})
    for state in ("running", "paused", "failed"):
        first.status.write(RunStatus(state=state))
        with pytest.raises(UsageError, match=f"held by other episodes: {first.name}"):
            open_study(terms, {"out": "second"})
    first.status.write(RunStatus(state="cancelled"))
    monkeypatch.setattr(opening, "spend", lambda run: Spend(runpod=4 * (run.uid == first.uid)))
    assert open_study(terms, {"out": "second"})[0].config.budget.usd == 6
    assert open_study(terms, {})[0].config.budget.usd == 4


def test_a_weakened_sandbox_lasts_only_as_long_as_its_server(home):
    weak, _ = open_study(Terms(home, {"sandbox.without": ["uid"]}, "ledger"), {})
    again, _ = open_study(Terms(home, {}, "ledger"), {})
    assert (again.uid, again.config.sandbox.without, again.weakened) == (weak.uid, (), ["uid"])


@pytest.mark.parametrize("status", [{"state": "cancelled"}, {"state": "paused", "by_user": True}])
async def test_one_client_plays_at_a_time_and_none_undoes_the_users_stop(home, status):
    run, out = open_study(Terms(home, {}, "ledger"), {})
    run.status.write(RunStatus(**status))
    session = Session(home, run, out)
    with pytest.raises(UsageError, match="another client is playing"):
        Session(home, run, out)
    with pytest.raises(TrainsmithError, match="the user stopped"):
        await session.look()


async def test_a_call_returns_although_the_store_hangs_and_a_bad_start_keeps_the_episode(
    home, monkeypatch
):
    async def look(session):
        await asyncio.to_thread(store_works.wait)
        return session.run.name

    monkeypatch.setattr(Session, "look", look)
    monkeypatch.setattr(server, "_GRACE_SECONDS", 0)
    (store_works := threading.Event()).set()
    tools = Tools(Terms(home, NANO))
    name = await tools.call("start_episode", {"task": "ledger"}, lambda *_: asyncio.sleep(0))
    with pytest.raises(UsageError, match="no file"):
        await tools.call("start_episode", {"task": "absent.csv"}, None)
    store_works.clear()
    assert "store is slow" in await tools.call("wait", {"seconds": 1}, None)
    store_works.set()
    assert await tools.call("wait", {}, None) == name
