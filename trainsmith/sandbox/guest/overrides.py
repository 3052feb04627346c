"""Finds a job's methods that were written for an older release of verifiers.

A method that looks outdated may never be called, or may work all the same. So its look only makes
it a suspect, and the job is at fault once a call from verifiers goes wrong.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trainsmith.errors import JobFault
from trainsmith.sandbox.guest.faults import Locator

Method = Callable[..., Any]

_STOP = "`@vf.stop` on `async def done(self, state)`"
_SCORING = "Training calls only `async def score_group(self, states)`, which runs the funcs."
# The methods that verifiers calls, each with what its signature leaves unsaid.
_CALLED = {
    "add_model_response": "",
    "add_trajectory_step": "",
    "call_tool": "Return a vf.ToolMessage.",
    "cleanup": "",
    "env_response": "Return only a list of the new messages, and change state in place.",
    "get_model_response": "",
    "get_prompt_messages": "",
    "init_state": "",
    "is_completed": f"Overriding it drops max_turns, so use {_STOP} instead.",
    "render_completion": "",
    "rollout": "Return only the state.",
    "score_group": "",
    "score_rollout": _SCORING,
    "setup_state": "",
    "update_tool_args": "Return the arguments.",
}
_REMOVED = {
    "call_reward_func": _SCORING,
    "get_context_messages": "It is now `async def get_prompt_messages(self, state)`.",
    "score_rollouts": _SCORING,
}
# These older forms can take as many arguments as today's, and would take the wrong ones.
_OLD_FIRST = {"is_completed": "messages", "rollout": "client", "update_tool_args": "tool_args"}
_ONCE_RETURNED_PAIRS = {"env_response", "rollout"}

_PARAMETERS, _NOT_ASYNC, _ASYNC = "its parameters differ", "it is not async", "it is async"
_PAIR, _ONE_MESSAGE = "it returns (messages, state)", "it returns one message"


class Overrides:
    """Checks the methods that a job overrides. `suspects` are those that look outdated."""

    def __init__(self, locator: Locator, note: Callable[[JobFault], None]) -> None:
        self._locator, self._note = locator, note
        self.suspects: list[JobFault] = []

    def watch(self, owner: object) -> None:
        """Wrap the job's own methods of an environment or a rubric."""
        for name, advice in _REMOVED.items():
            if self._is_jobs(method := getattr(owner, name, None)):
                message = f"{name} is outdated, and verifiers no longer calls it. {advice}"
                self.suspects.append(_fault(message, method, self._locator))
        for name in _CALLED:
            if self._is_jobs(getattr(owner, name, None)) and (current := _inherited(owner, name)):
                override = _Override(name, getattr(owner, name), current, self._locator)
                if override.flaw:
                    self.suspects.append(override.fault(override.flaw))
                setattr(owner, name, self._checked(override))

    def stop_condition(self, condition: Method) -> Method:
        """Wrap a stop condition if it asks for what verifiers no longer gives, such as messages."""
        if set(_required(condition)) <= {"state", "env"} or not self._is_jobs(condition):
            return condition
        message = f"{condition.__name__} has an outdated signature: {_PARAMETERS}. Use {_STOP}."
        self.suspects.append(fault := _fault(message, condition, self._locator))

        def refused() -> None:
            raise fault

        return refused

    def _is_jobs(self, method: object) -> bool:
        return self._locator.definition(method)[1] is not None

    def _checked(self, override: "_Override") -> Method:
        @functools.wraps(override.method)
        def checked(*positional: Any, **keywords: Any) -> Any:
            # The job's own code may call its methods in any way that it likes.
            if self._locator.job_file(sys._getframe(1).f_code.co_filename):
                return override.method(*positional, **keywords)
            try:
                return override.call(positional, keywords)
            except JobFault as fault:
                # verifiers turns an error in `call_tool` into the tool's result.
                self._note(fault)
                raise

        return checked


class _Override:
    """A job's `method`, beside verifiers' `current` one. `flaw` is what looks outdated in it."""

    def __init__(self, name: str, method: Method, current: Method, locator: Locator) -> None:
        self.method, self._name, self._current, self._locator = method, name, current, locator
        self._signature = inspect.signature(method, follow_wrapped=False)
        self._awaited = inspect.iscoroutinefunction(current)
        self._old_order = _required(method)[:1] == [_OLD_FIRST.get(name)] and not any(
            parameter.kind is parameter.VAR_POSITIONAL
            for parameter in inspect.signature(method).parameters.values()
        )
        self.flaw = " and ".join(self._flaws())

    def call(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._old_order or not _binds(self._signature, positional, keywords):
            raise self.fault(self.flaw or _PARAMETERS)
        with self._blamed(self.flaw):
            result = self.method(*positional, **keywords)
        if inspect.isawaitable(result) != self._awaited:
            raise self.fault(self.flaw or (_NOT_ASYNC if self._awaited else _ASYNC))
        return self._finish(result) if self._awaited else result

    def fault(self, flaw: str) -> JobFault:
        # No release had an async form of a method that is plain today.
        kind = "the wrong" if flaw == _ASYNC else "an outdated"
        parameters = ", ".join(
            str(parameter.replace(annotation=parameter.empty))
            for parameter in inspect.signature(self._current).parameters.values()
        )
        current = f"{'async ' if self._awaited else ''}def {self._name}(self, {parameters})"
        message = f"{self._name} has {kind} signature: {flaw}. It is now `{current}`."
        return _fault(f"{message} {_CALLED[self._name]}".rstrip(), self.method, self._locator)

    async def _finish(self, pending: Awaitable[Any]) -> Any:
        # It took its arguments and can be awaited, so only what it returns is still in doubt.
        with self._blamed(_PAIR if _PAIR in self.flaw else ""):
            result = await pending
        if self._name in _ONCE_RETURNED_PAIRS and _is_pair(result):
            raise self.fault(_PAIR)
        if self._name == "env_response" and isinstance(result, dict) and "role" in result:
            raise self.fault(_ONE_MESSAGE)
        return result

    @contextmanager
    def _blamed(self, flaw: str) -> Iterator[None]:
        """An outdated method often raises before it returns, and the error would mislead."""
        try:
            yield
        except (TypeError, ValueError, LookupError, AttributeError):
            if flaw:
                raise self.fault(flaw) from None
            raise

    def _flaws(self) -> Iterator[str]:
        signature = inspect.signature(self.method)
        names = [name for name in inspect.signature(self._current).parameters if name != "kwargs"]
        calls = (names, _required(self._current))
        if self._old_order or not any(_binds(signature, tuple(call), {}) for call in calls):
            yield _PARAMETERS
        layers = (self.method, inspect.unwrap(self.method))
        if any(map(inspect.iscoroutinefunction, layers)) != self._awaited:
            yield _NOT_ASYNC if self._awaited else _ASYNC
        if self._name in _ONCE_RETURNED_PAIRS and _returns_pair(self.method):
            yield _PAIR


def _fault(message: str, method: object, locator: Locator) -> JobFault:
    return JobFault("outdated_signature", message, *locator.definition(method))


def _inherited(owner: object, name: str) -> Method | None:
    """The method that `owner` would have from verifiers."""
    for kind in type(owner).__mro__:
        if kind.__module__.startswith("verifiers.") and inspect.isfunction(vars(kind).get(name)):
            method: Method = vars(kind)[name].__get__(owner)
            return method
    return None


def _required(method: Method) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _binds(
    signature: inspect.Signature, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> bool:
    try:
        signature.bind(*positional, **keywords)
    except TypeError:
        return False
    return True


def _is_pair(value: object) -> bool:
    match value:
        case [_, dict(state)]:
            return "role" not in state
    return False


def _returns_pair(method: Method) -> bool:
    """Whether its source has `return ..., state`."""
    try:
        source = inspect.getsource(method)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return False
    functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
    in_helpers = {node for helper in functions[1:] for node in ast.walk(helper)}
    for node in set(ast.walk(tree)) - in_helpers:
        match node:
            case ast.Return(value=ast.Tuple(elts=[_, ast.Name(id=name)])) if "state" in name:
                return True
    return False
