"""`trainsmith doctor`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from trainsmith.agent.formats import agent_chat, format_name
from trainsmith.agent.tools import SCHEMAS
from trainsmith.config import RunConfig
from trainsmith.errors import TrainsmithError, never_interrupt
from trainsmith.home import Home
from trainsmith.logs import configure_logs
from trainsmith.models import pick_device
from trainsmith.policy import make_policy
from trainsmith.policy.resume_check import check_resume
from trainsmith.records import Tokens
from trainsmith.sandbox.host import self_test
from trainsmith.spending import cost
from trainsmith.store import Store
from trainsmith.store.folder import FolderStore
from trainsmith.waits import Waits
from trainsmith_cli.settings import chosen_config
from trainsmith_cli.text import plain

Check = Callable[[RunConfig], str]

# Somebody is watching, so there is no waiting for hours.
_FREE_PATIENCE_SECONDS, _LIVE_PATIENCE_SECONDS = 60, 900


def main(arguments: Namespace) -> int:
    config = chosen_config(arguments).with_seed()
    configure_logs(Home.from_environment().log("doctor"))
    seconds = _LIVE_PATIENCE_SECONDS if arguments.live else _FREE_PATIENCE_SECONDS
    patience = {"patience_seconds": min(seconds, config.retry.patience_seconds)}
    config = config.model_copy(update={"retry": config.retry.model_copy(update=patience)})
    failed = False
    with TemporaryDirectory() as scratch:
        for name, check in _checks(config, FolderStore(Path(scratch)), arguments.live).items():
            try:
                print(plain(f"ok      {name}: {check(config)}"), flush=True)
            except Exception as error:
                print(plain(f"FAILED  {name}: {error}"), flush=True)
                failed = True
    return int(failed)


def _checks(config: RunConfig, store: Store, live: bool) -> dict[str, Check]:
    checks: dict[str, Check] = {"sandbox": _sandbox, "jobs' device": _device}
    if config.agent.policy == "openai":
        return checks | ({"endpoint": partial(_endpoint, store)} if live else {})
    checks["chat format"] = _chat
    if config.agent.policy == "tinker":
        checks |= {"Tinker": partial(_tinker, store), "prices": _prices}
    return checks | ({"resume": partial(_resume, store)} if live else {})


def _sandbox(config: RunConfig) -> str:
    self_test(config.sandbox)
    return "it passed its self-test"


def _device(config: RunConfig) -> str:
    return pick_device(config.compute.device)


def _chat(config: RunConfig) -> str:
    agent_chat(config.agent)
    name = format_name(config.agent)
    return "the model's own template, with JSON tool calls" if name == "template" else name


def _tinker(store: Store, config: RunConfig) -> str:
    from trainsmith.policy.tinker import TinkerPolicy

    TinkerPolicy(store, "doctor", config).check_model()
    return f"the key works, and {config.agent.model} is on offer"


def _prices(config: RunConfig) -> str:
    if cost(config, Tokens()) is None:
        raise TrainsmithError(
            "spend will be unknown; set tinker.prefill_price, sample_price and train_price"
        )
    return "set"


def _resume(store: Store, config: RunConfig) -> str:
    check = check_resume(lambda: make_policy(store, "doctor", config))
    figures = (
        f"logprobs differ from an uninterrupted update's by {check.resumed:.1e} after a resume, "
        f"and by {check.weights_only:.1e} with a cold optimizer"
    )
    if not check.passed:
        raise TrainsmithError(f"{figures}. A resume may lose the optimizer's state")
    return figures


def _endpoint(store: Store, config: RunConfig) -> str:
    from trainsmith.policy.endpoint import EndpointPolicy

    policy = EndpointPolicy(config, Waits(store, "doctor"))
    request = [{"role": "user", "content": "List the files in the workspace."}]
    answer = policy.reply(request, SCHEMAS, config.agent.max_turn_tokens, 0, never_interrupt)
    if not answer.message.get("tool_calls"):
        raise TrainsmithError("it answered with no tool call; is its tool parser switched on?")
    return f"{config.agent.model} answered with a tool call"
