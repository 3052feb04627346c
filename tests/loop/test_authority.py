"""What a workflow's input may choose, and what `allow` changes."""

import pytest

from tests.support.policies import ON_TINKER, PRICES
from tests.support.renting import as_flags
from trainsmith import RunConfig, UsageError, open_run
from trainsmith.billing.budget import allowance
from trainsmith.loop.authority import OPEN_KEYS, OPERATOR_KEYS, open_from_input
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import RunStatus
from trainsmith.utils.toml import flatten
from trainsmith_cli.main import main

DEFAULTS = flatten(RunConfig().model_dump(mode="json"))
ENDPOINT = {"agent.policy": "openai", "agent.train": False, "endpoint.url": "http://127.0.0.1:9"}


def allow(settings, *words):
    assert main(["allow", *as_flags(settings), *words]) == 0


def test_every_key_has_one_class():
    assert DEFAULTS.keys() == OPEN_KEYS | OPERATOR_KEYS
    assert not OPEN_KEYS & OPERATOR_KEYS


@pytest.mark.parametrize("key", sorted(OPERATOR_KEYS - {"budget.usd"}))
def test_input_can_repeat_an_operators_key_but_not_choose_it(nano, home, key):
    before = home.store.keys("runs")
    for name in ("new", "nano"):
        with pytest.raises(UsageError, match=f"^{key}: a workflow's input cannot choose this"):
            open_from_input(home.store, {key: "other"}, name)
    assert (home.store.keys("runs"), open_run("nano").config) == (before, nano.config)
    with pytest.raises(UsageError, match=r"^steps"):
        open_from_input(home.store, {key: DEFAULTS[key], "steps": 0}, "new")


def test_input_chooses_among_the_bundled_models(home):
    run = open_from_input(home.store, {"job": {"base_models": ["nano-large"]}}, "a")
    assert run.config.job.base_models == ("nano-large",)
    with pytest.raises(UsageError, match=r"job\.base_models"):
        open_from_input(home.store, {"job.base_models": ["nano-large", ".."]}, "b")


def test_the_caps_that_input_gives_add_up_to_what_was_allowed(home):
    def start(name, **more):
        return open_from_input(home.store, {"agent.policy": "tinker", **more}, name)

    allow(PRICES)
    for more in ({}, {"budget": {"usd": 5}}):
        with pytest.raises(UsageError, match=r"allowed workflows' input \$0.00"):
            start("a", **more)
    allow({}, "--cap=100")
    assert start("a", budget={"usd": 30}).config.tinker.sample_price == 1
    start("a", budget={"usd": 40})
    start("a", budget={"usd": 40}, steps=9)
    with pytest.raises(UsageError, match=r"allowed workflows' input \$60.00"):
        start("b", budget={"usd": 61})
    assert (start("b").config.budget.usd, allowance(home.store)) == (60, 0)
    with pytest.raises(UsageError, match=r"allowed workflows' input \$0.00"):
        start("a", budget={"usd": 41})
    assert open_run("a").config.budget.usd == 40
    allow({}, "--cap=1")
    allow({}, "--revoke")
    assert allowance(home.store) == 0


def test_input_neither_raises_nor_lifts_the_cap_of_an_operators_run(home):
    priced = {"endpoint.prefill_price": 1, "endpoint.sample_price": 1, "budget.usd": 5}
    create_or_resume(home.store, ON_TINKER, "a")
    create_or_resume(home.store, ENDPOINT | priced, "b")
    create_or_resume(home.store, ENDPOINT, "c")
    for name, given in [
        ("a", {"budget.usd": 1001}),
        ("b", {"budget.usd": None}),
        ("c", {"steps": 999}),
    ]:
        with pytest.raises(UsageError, match="the operator has allowed"):
            open_from_input(home.store, given, name)
    assert open_from_input(home.store, {"steps": 5}, "a").config.budget.usd == 1000


def test_the_cap_of_a_free_run_pays_for_nothing_when_it_is_corrected(home):
    allow(PRICES)
    open_from_input(home.store, {"budget.usd": 1e6}, "a").status.write(RunStatus(state="failed"))
    with pytest.raises(UsageError, match="the operator has allowed"):
        open_from_input(home.store, {"agent.policy": "tinker"}, "a")


def test_a_preset_brings_no_large_model_here_and_undoes_no_operators_setting(home):
    here = {"agent.policy": "local", "compute.provider": "local", "compute.engine": "builtin"}
    allow({"runpod.max_gpu_price": 0.5})
    with pytest.raises(UsageError, match="nobody has allowed Qwen"):
        open_from_input(home.store, {"preset": "cloud", "budget.usd": 1, **here}, "a")
    open_from_input(home.store, {}, "a").status.write(RunStatus(state="failed"))
    with pytest.raises(UsageError, match=r"^preset: a workflow's input cannot"):
        open_from_input(home.store, {"preset": "smol"}, "a")
    assert open_from_input(home.store, {"eval.items": 5}, "a").config.runpod.max_gpu_price == 0.5


def test_an_allowed_endpoint_gets_its_own_key_alone(home):
    free = {"endpoint.prefill_price": 0, "endpoint.sample_price": 0}
    allow(ENDPOINT | free | {"agent.train": "false", "endpoint.key_variable": "MY_API_KEY"})
    assert open_from_input(home.store, {}, "a").config.endpoint.key_variable == "MY_API_KEY"
    with pytest.raises(UsageError, match=r"endpoint\.key_variable"):
        open_from_input(home.store, {"endpoint.key_variable": "OPENAI_API_KEY"}, "b")


def test_allowed_prices_stay_with_their_model(home):
    allow(PRICES, "--cap=5")
    assert open_from_input(home.store, {"preset": "cloud"}, "a").config.agent.model == "nano-agent"
