"""What each ending of a request is charged, against the stand-ins' own counts."""

import json
import subprocess
import time

import pytest

from activities.policies import Policies
from tests.support.fake_endpoint import KEY, FakeEndpoint, calling
from tests.support.fake_tinker import Fault
from tests.support.loopback import serving
from tests.support.policies import fake_tinker
from tests.support.steps import Stepper, give_baselines
from trainsmith import open_run
from trainsmith.billing.budget import reserve
from trainsmith.episode.agent.turns import take_turn
from trainsmith.errors import (
    OverBudget,
    ProviderDown,
    ProviderFailed,
    RequestRefused,
    never_interrupt,
)
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import update_agent
from trainsmith.runs.records import Tokens
from trainsmith_cli.main import main

# A dollar a token.
TINKER = {f"tinker.{kind}_price": 1e6 for kind in ("prefill", "sample", "train")}
TINKER |= {"agent.policy": "tinker", "budget.usd": 1e6}
ENDPOINT_PRICES = {"endpoint.prefill_price": 1e6, "endpoint.sample_price": 1e6}


@pytest.fixture
def status(capsys):
    def read():
        capsys.readouterr()
        assert main(["status", "a", "--json"]) == 0
        found = json.loads(capsys.readouterr().out.splitlines()[-1])
        return found["spent_usd"], found["budget"]["reserved_usd"]

    return read


@pytest.fixture
def tinker(tmp_path):
    with fake_tinker(tmp_path / "fake") as fake:
        yield fake


def turn(member, number=0):
    episode = (run := open_run("a")).step(0)[member]
    give_baselines(run, episode)
    return take_turn(run, episode, number, Policies().agent_of(run), never_interrupt)


@pytest.mark.parametrize("route", ["optim_step", "save_weights"])
def test_an_update_that_is_refused_late_is_charged_for_its_passes(home, tinker, status, route):
    stepper = Stepper(home, settings=TINKER)
    stepper.play([0, 1])
    sampled, tinker.faults[route] = tinker.billed_tokens, Fault(400)
    with pytest.raises(RequestRefused):
        update_agent(stepper.run, 0, stepper.policy, never_interrupt)
    assert tinker.billed_tokens > sampled
    assert status() == (tinker.billed_tokens, 0)


@pytest.mark.parametrize("route", ["asample", "create_sampling_session", "forward_backward"])
def test_a_refused_key_is_charged_nothing(home, tinker, status, route):
    stepper = Stepper(home, settings=TINKER)
    tinker.faults[route] = Fault(401)
    with pytest.raises(ProviderDown):
        stepper.step([0, 1])
    assert status() == (tinker.billed_tokens, 0)


@pytest.mark.parametrize(
    ("route", "fault"), [("retrieve_future", Fault(401)), ("asample", Fault(category="server"))]
)
def test_a_request_that_was_taken_and_then_lost_is_charged_its_worst(
    home, tinker, status, route, fault
):
    Stepper(home, settings=TINKER)
    tinker.faults[route] = fault
    with pytest.raises((ProviderDown, ProviderFailed)):
        turn(0)
    assert status()[0] >= max(tinker.billed_tokens, 24)


def test_a_cap_that_an_older_run_gets_in_mid_step_counts_its_earlier_spend(home, tinker, status):
    Stepper(home, settings=TINKER)
    turn(0)
    # As format 1 left a run with no cap.
    older = type(home)(home.path.with_name("older"))
    for key in home.store.keys("runs") + home.store.keys("baselines"):
        older.store.put(key, home.store.get(key))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSMITH_HOME", str(older.path))
        create_or_resume(older.store, {"budget.usd": 1.5 * (first := tinker.billed_tokens)}, "a")
        with pytest.raises(OverBudget):
            turn(1)
        assert status() == (first, 0)


def test_a_ledger_of_format_1_keeps_its_spend_and_its_lost_request(home, status):
    run = create_or_resume(home.store, TINKER, "a")
    lost = {"run": "a", "account": run.uid, "provider": "tinker", "usd": 4.0, "meter": None}
    entry = {"spent": {run.uid: {"tinker": 30.0, "runpod": 200.0}}, "holds": {"lost": lost}}
    home.store.put("ledger/00000/000.json", json.dumps({"format_version": 1, **entry}).encode())
    with reserve(run, Tokens(sampled=1), "a turn"):
        assert status() == (234, 1)


@pytest.fixture
def endpoint(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    fake = FakeEndpoint(lambda _: calling(("list_files", {})))
    with serving(fake.app) as url:
        agent = {"agent.policy": "openai", "agent.train": False, "agent.max_context_tokens": 9000}
        create_or_resume(home.store, agent | {"endpoint.url": f"{url}/v1"}, "a")
        yield fake


def test_an_endpoint_is_unknown_until_it_has_prices_and_then_held_to_the_cap(
    home, endpoint, status
):
    turn(0)
    assert status() == (None, 0)
    assert main(["resume", "a", "--cap=5"]) == 2
    create_or_resume(home.store, ENDPOINT_PRICES | {"budget.usd": 1e6}, "a")
    # The stand-in counts 110 tokens for each of two messages, and 10 for its reply.
    assert status() == (230, 0)
    turn(1)
    endpoint.answer = lambda _: (400, "no")
    with pytest.raises(ProviderDown):
        turn(2)
    assert status() == (460, 0)
    create_or_resume(home.store, {"budget.usd": 600}, "a")
    with pytest.raises(OverBudget, match=r"\$460.00 is spent"):
        turn(3)
    assert len(endpoint.requests) == 3


def test_a_cap_added_during_a_request_counts_it(home, endpoint, status):
    def answer(_):
        create_or_resume(home.store, ENDPOINT_PRICES | {"budget.usd": 1e6}, "a")
        seen.append(status())
        return calling(("list_files", {}))

    seen, endpoint.answer = [], answer
    turn(0)
    assert (seen[0][0], seen[0][1] > 230, status()) == (0, True, (230, 0))


@pytest.mark.parametrize("lost_by", ["death", "time"])
def test_only_a_request_that_nobody_waits_for_is_written_off(home, status, monkeypatch, lost_by):

    run = create_or_resume(home.store, TINKER, "a")
    (ended := subprocess.Popen(["true"])).wait()
    with monkeypatch.context() as patch:
        if lost_by == "death":
            patch.setattr("os.getpid", lambda: ended.pid)
        else:
            patch.setattr(time, "time", lambda: 0.0)
        (lost := reserve(run, Tokens(sampled=7), "a turn")).__enter__()
    with reserve(run, Tokens(sampled=30), "a turn") as bill:
        assert status() == (7, 30)
        bill.tokens = Tokens(sampled=2)
    lost.__exit__(None, None, None)
    assert status() == (9, 0)
