"""The guest's loop: load the job's environment, then run rollouts as the host asks."""

import asyncio
import importlib
import json
import random
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import numpy
import tqdm

# A job can read none of our files, and so finds this module only if it is loaded already.
import trainsmith.tasks.scorers  # noqa: F401
from trainsmith.errors import JobFault
from trainsmith.sandbox.confine import Confinement
from trainsmith.sandbox.guest.batch import Batch, Json
from trainsmith.sandbox.guest.faults import Locator
from trainsmith.sandbox.guest.tripwires import Tripwires
from trainsmith.sandbox.guest.verifiers_api import Environment, practice_environment
from trainsmith.sandbox.guest.watchers import Watchers


def serve(channel: socket.socket, rules: Confinement) -> None:
    """Answer the host's requests, one JSON line each, until the channel closes."""
    tripwires = Tripwires(channel, rules)
    guest = _Guest(Locator(rules.folder), tripwires.stop)
    sys.path.insert(0, rules.folder)
    sys.dont_write_bytecode = True
    tripwires.install()
    try:
        for line in channel.makefile("rb"):
            signal.setitimer(signal.ITIMER_REAL, rules.stall_seconds)
            reply = guest.handle(json.loads(line))
            signal.setitimer(signal.ITIMER_REAL, 0)
            channel.sendall(json.dumps(reply).encode() + b"\n")
    except BaseException as error:
        tripwires.stop(error)


def warm_up() -> None:
    """Run one rollout in the zygote, so that no guest pays for the imports that it triggers."""

    def stop(error: BaseException) -> NoReturn:
        raise error

    # tqdm would start a thread, and a fork could copy a lock that the thread holds.
    tqdm.tqdm.monitor_interval = 0
    guest = _Guest(Locator("/nowhere"), stop)
    guest.load(practice_environment, max_rows=1)
    guest.handle({"op": "run", "groups": [{"first": 0, "size": 1, "row": 0}], "replies": []})
    for calls in ([["echo", '{"text": "."}']], []):
        reply = {"rollout": 0, "content": ".", "calls": calls}
        flags = dict.fromkeys(("cut_off", "overlong", "failed"), False)
        guest.handle({"op": "run", "groups": [], "replies": [reply | flags]})
    guest.loop.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


class _Guest:
    _environment: Environment

    def __init__(self, locator: Locator, stop: Callable[[BaseException], NoReturn]) -> None:
        self._locator = locator
        self._watchers = Watchers(locator, stop)
        self._batch = Batch()
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_SameThread())

    def handle(self, request: Json) -> Json:
        if request["op"] == "load":
            random.seed(request["seed"])
            numpy.random.seed(request["seed"] % 2**32)
            self.load(_import_job(), request["max_rows"])
            if request["probing"]:
                self._environment.watch_dict_tests()
                self._environment.watch_parsers()
            reply: Json = {"outline": self._environment.outline()}
        elif request["op"] == "answers":
            reply = {"answers": [self._environment.answer(row) for row in request["rows"]]}
        else:
            reply = self.loop.run_until_complete(self._advance(request))
        return {**reply, "findings": self._watchers.take_findings()}

    def load(self, build: Callable[[], Any], max_rows: int) -> None:
        self._environment = Environment(build, self._locator, self._watchers, max_rows)

    async def _advance(self, request: Json) -> Json:
        self._batch.answer(request["replies"])
        for group in request["groups"]:
            numbers = range(group["first"], group["first"] + group["size"])
            running = self._environment.run_group(self._batch, group["row"], numbers)
            self._batch.start(numbers, running)
        return await self._batch.settle()


def _import_job() -> Callable[[], Any]:
    build = getattr(importlib.import_module("environment"), "load_environment", None)
    if not callable(build):
        raise JobFault("no_environment", "it must define load_environment().", "environment.py", 1)
    return build  # type: ignore[no-any-return]


class _SameThread(ThreadPoolExecutor):
    """Runs `asyncio.to_thread` work in place, since the order of threads would not repeat."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
