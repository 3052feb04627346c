"""All that touches verifiers in the sandbox. Port it when the classic style is dropped."""

import functools
import inspect
import json
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import verifiers as vf
from datasets import Dataset
from verifiers.types import CustomBaseModel, Response, ResponseMessage, ToolCall
from verifiers.utils import tool_utils

from trainsmith.errors import JobFault
from trainsmith.models.tool_template import NO_PARAMETERS
from trainsmith.sandbox.guest import LONGEST_ANSWER
from trainsmith.sandbox.guest.batch import Batch, Json
from trainsmith.sandbox.guest.faults import Locator, Place
from trainsmith.sandbox.guest.overrides import Overrides
from trainsmith.sandbox.guest.rows import dataset_complaint, rows_complaint, size_complaint
from trainsmith.sandbox.guest.schemas import plain_schema
from trainsmith.sandbox.guest.watchers import Watchers, current_rollout
from trainsmith.utils.toml import suggestion

_MODEL = "policy"
_MOST_SUSPECTS = 16
_strict_schema = tool_utils.function_schema


class Environment:
    """A job's environment, loaded and watched."""

    def __init__(
        self, build: Callable[[], Any], locator: Locator, watchers: Watchers, max_rows: int
    ) -> None:
        # Swallowed errors reach the host as findings, and must not count as the job's printing.
        logging.getLogger("verifiers").handlers = [logging.NullHandler()]
        tool_utils.function_schema = _function_schema
        self._locator, self._watchers, self._max_rows = locator, watchers, max_rows
        self._overrides = Overrides(locator, watchers.note)
        self._place: Place = locator.definition(build)
        try:
            with self._checked_constructor():
                self._env = build()
        except Exception as error:
            raise self._explain(error) from None
        if not isinstance(self._env, vf.Environment):
            kind = type(self._env).__name__
            message = f"load_environment returned {kind}, not a verifiers environment."
            raise JobFault("no_environment", message, *self._place)
        self._members = list(dict.fromkeys(_leaf_environments(self._env)))
        self._watch()
        self._load_rows()

    def _load_rows(self) -> None:
        if self._env.build_dataset() is None:
            raise JobFault("bad_dataset", "there is no training dataset.", *self._place)
        dataset = self._env.get_dataset()
        if not 0 < len(dataset) <= self._max_rows:
            message = size_complaint(len(dataset), self._max_rows)
            raise JobFault("bad_dataset", message, *self._place)
        self._rows: list[Json] = dataset.to_list()
        if complaint := rows_complaint(self._rows):
            self._watchers.note(JobFault("bad_dataset", complaint, *self._place))

    def outline(self) -> Json:
        """What the host needs to know of the environment: `jobs.environment.Outline` as JSON."""
        tools = {tool.name: tool for member in self._members for tool in member.tool_defs or ()}
        return {
            "rows": len(self._rows),
            "tools": _schemas(tools.values()),
            "answer_type": type(self._rows[0].get("answer")).__name__,
            "max_turns": getattr(self._env, "max_turns", None),
            "grouped": self._grouped,
            "place": self._place,
            "outdated": list(
                map(self._locator.describe, self._overrides.suspects[:_MOST_SUSPECTS])
            ),
        }

    def answer(self, row: int) -> str:
        """The answer column of one row."""
        answer = self._rows[row].get("answer")
        return "" if answer is None else str(answer)[:LONGEST_ANSWER]

    def watch_dict_tests(self) -> None:
        """Notice when the job's code tests whether a message is a dict."""
        self._watchers.watch_dict_tests(CustomBaseModel)

    def watch_parsers(self) -> None:
        """Notice when a reward reads replies with the default parser, and not the environment's."""
        for member in self._members:
            if _is_default_parser(member.parser):
                continue
            for rubric in _leaf_rubrics(member.rubric):
                for parser in (rubric.parser, rubric.class_objects.get("parser")):
                    if _is_default_parser(parser) and "parse" not in vars(parser):
                        kind = type(member.parser).__name__
                        parser.parse = self._watchers.default_parser(parser.parse, kind)

    async def run_group(self, batch: Batch, row: int, numbers: range) -> list[Json]:
        """Run and score one group of rollouts on a row."""
        inputs = [dict(self._rows[row]) for _ in numbers]
        # Each function's score is copied into the output under its name, so one that is called
        # `reward` would replace the weighted sum. Asking for the state's column puts the sum back.
        try:
            outputs = await self._env.run_group(
                inputs, _PipeClient(batch, numbers), _MODEL, {}, state_columns=["reward"]
            )
        except Exception as error:
            raise self._located(error) from error.__cause__
        return [
            {"reward": float(output["reward"]), "error": output.get("error_chain")}
            for output in outputs
        ]

    def _watch(self) -> None:
        for member in self._members:
            self._overrides.watch(member)
            member.rollout = _tracked(member.rollout)
            conditions = map(self._overrides.stop_condition, member._stop_conditions)
            member._stop_conditions = list(map(_with_signature, conditions))
            if isinstance(member, vf.MultiTurnEnv):
                member.env_response = self._watchers.responder(member.env_response)
            if isinstance(member, vf.ToolEnv):
                watched = self._watchers.tool_caller(member.call_tool, member.tool_map)
                member.call_tool = _with_nulls(watched, member)
        rubrics = [rubric for member in self._members for rubric in _leaf_rubrics(member.rubric)]
        suspects_before = len(self._overrides.suspects)
        for rubric in dict.fromkeys(rubrics):
            self._overrides.watch(rubric)
        for rubric in rubrics:
            rubric.funcs = [
                self._watchers.reward(function, rubric._is_group_func(function))
                for function in rubric.funcs
            ]
        own_scoring = any(type(r).score_group is not vf.Rubric.score_group for r in rubrics)
        self._grouped = own_scoring or bool(self._env.requires_group_rollouts)
        if not (own_scoring or any(any(rubric.weights) for rubric in rubrics)):
            # The reward may be there, in a method that verifiers no longer calls.
            for fault in self._overrides.suspects[suspects_before:]:
                raise fault
            message = "nothing gives a reward; pass rubric=vf.Rubric(funcs=[...])."
            raise JobFault("no_rubric", message, *self._place)

    @contextmanager
    def _checked_constructor(self) -> Iterator[None]:
        """The base class keeps any keyword as an attribute, so a misspelt one is lost silently."""
        original = vf.Environment.__init__
        known = inspect.signature(original).parameters

        def checked(env: Any, *positional: Any, **keywords: Any) -> None:
            self._place = self._locator.here()
            for name in sorted(keywords.keys() - known.keys()):
                raise JobFault("unknown_argument", _unknown_argument(env, name), *self._place)
            dataset = positional[0] if positional else keywords.get("dataset")
            # Before verifiers formats every row, which would take longer than the probe may.
            if complaint := dataset_complaint(dataset, self._max_rows):
                raise JobFault("bad_dataset", complaint, *self._place)
            original(env, *positional, **keywords)

        vf.Environment.__init__ = checked
        try:
            yield
        finally:
            vf.Environment.__init__ = original

    def _explain(self, error: Exception) -> BaseException:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "convert_func_to_tool_def":
                tool = frame.f_locals["func"]
                message = (
                    f"{getattr(tool, '__name__', 'a tool')} has no strict schema. Give it simple "
                    f"typed parameters, and hide any dict with args_to_skip. ({error!s:.120})"
                )
                place = self._locator.definition(tool)
                return JobFault(
                    "tool_schema", message, *(place if place[1] else self._locator.error(error))
                )
        return self._located(error)

    def _located(self, error: Exception) -> BaseException:
        """An error with no line of the job's own is put at the line that built the environment."""
        if isinstance(error, MemoryError):
            return error
        fault = self._locator.fault(error)
        return fault if fault.line else JobFault(fault.cause, fault.message, *self._place)


class _PipeClient(vf.Client):  # type: ignore[misc]
    """Sends a group's model calls to the host, which keeps all tokens and logprobs."""

    def __init__(self, batch: Batch, numbers: range) -> None:
        super().__init__(None)
        self.batch, self.numbers = batch, iter(numbers)
        self._seen: dict[int | None, tuple[list[Json], Any]] = {}

    async def get_response(self, prompt: Any, tools: Any = None, **_: Any) -> Any:
        messages = [_plain(message) for message in prompt]
        seen, seen_tools = self._seen.get(current_rollout.get(), ([], None))
        if 0 < len(seen) < len(messages) and messages[: len(seen)] == seen and tools is seen_tools:
            request: Json = {"continues": True, "messages": messages[len(seen) :]}
        else:
            request = {"continues": False, "messages": messages, "tools": _schemas(tools)}
        reply = await self.batch.ask_model(request)
        if reply["overlong"]:
            raise vf.OverlongPromptError
        if reply["failed"]:
            raise vf.ModelError("the model gave no reply")
        calls = [
            ToolCall(id=f"call_{len(messages)}_{index}", name=name, arguments=arguments)
            for index, (name, arguments) in enumerate(reply["calls"])
        ]
        message = ResponseMessage(
            content=reply["content"] or (None if calls else ""),
            tool_calls=calls or None,
            finish_reason="length" if reply["cut_off"] else "tool_calls" if calls else "stop",
            is_truncated=reply["cut_off"],
        )
        self._seen[current_rollout.get()] = ([*messages, _plain(message)], tools)
        return Response(id="", created=0, model=_MODEL, message=message)

    async def close(self) -> None:
        pass

    def _unused(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("only get_response reaches the model")

    setup_client = to_native_tool = to_native_prompt = get_native_response = _unused
    raise_from_native_response = from_native_response = _unused


def _plain(message: Any) -> Json:
    content = message.content or ""
    if not isinstance(content, str):
        content = "".join(part.get("text", "") for part in content)
    calls = message.tool_calls if message.role == "assistant" else None
    for call in calls or ():
        name = json.dumps(call.name)
        content += f'<tool_call>{{"name": {name}, "arguments": {call.arguments}}}</tool_call>'
    return {"role": "user" if message.role == "text" else message.role, "content": content}


def _schemas(tools: Any) -> list[Json]:
    return [
        {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters or NO_PARAMETERS,
        }
        for tool in tools or ()
    ]


def _function_schema(function: Callable[..., Any]) -> Any:
    """In place of verifiers' strict schema, which has titles and makes every parameter required."""
    found = _strict_schema(function)
    found.params_json_schema = plain_schema(found.params_pydantic_model.model_json_schema())
    return found


def _with_nulls(call_tool: Callable[..., Any], env: Any) -> Callable[..., Any]:
    """A model may leave out a `| None` parameter, as in the eval, even one with no default."""
    nulls = {
        tool.name: dict.fromkeys(
            name
            for name, parameter in inspect.signature(env.tool_map[tool.name]).parameters.items()
            if parameter.default is parameter.empty
            and name in tool.parameters.get("properties", ())
            and name not in tool.parameters.get("required", ())
        )
        for tool in env.tool_defs or ()
        if tool.name in env.tool_map
    }

    def call(tool_name: str, tool_args: Any, *rest: Any, **options: Any) -> Any:
        if isinstance(tool_args, dict):
            tool_args = nulls.get(tool_name, {}) | tool_args
        return call_tool(tool_name, tool_args, *rest, **options)

    return call


def _tracked(rollout: Callable[..., Any]) -> Callable[..., Any]:
    def tracked(row: Json, client: _PipeClient, *rest: Any, **options: Any) -> Any:
        return client.batch.track(next(client.numbers), rollout(row, client, *rest, **options))

    return tracked


def _with_signature(function: Callable[..., Any]) -> Callable[..., Any]:
    """verifiers reads it anew at each call, which takes a quarter of its time."""
    signed: Any = functools.update_wrapper(functools.partial(function), function)
    signed.__signature__ = inspect.signature(function)
    return signed  # type: ignore[no-any-return]


def _is_default_parser(parser: Any) -> bool:
    return type(parser) is vf.Parser and parser.extract_fn is vf.Parser().extract_fn


def _leaf_environments(env: Any) -> Iterator[Any]:
    if isinstance(env, vf.EnvGroup):
        for member in env.envs:
            yield from _leaf_environments(member)
    else:
        yield env


def _leaf_rubrics(rubric: Any) -> Iterator[Any]:
    if isinstance(rubric, vf.RubricGroup):
        for member in rubric.rubrics:
            yield from _leaf_rubrics(member)
    # verifiers adds counters of its own, which need no watching.
    elif not (
        type(rubric).__module__.startswith("verifiers.") and "Monitor" in type(rubric).__name__
    ):
        yield rubric


def _unknown_argument(env: Any, name: str) -> str:
    accepted = {
        parameter
        for kind in type(env).__mro__
        for parameter in inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    }
    hint = suggestion(name, sorted(accepted), cutoff=0.6)
    return f"{type(env).__name__} has no argument {name}.{hint}"


def practice_environment() -> Any:
    """The smallest environment that makes verifiers and datasets load their lazy parts."""

    def echo(text: str) -> str:
        """Return the text."""
        return text

    dataset = Dataset.from_list([{"question": "?", "answer": "!", "info": {"n": 1}}])
    return vf.ToolEnv(dataset=dataset, tools=[echo], rubric=vf.Rubric(funcs=[lambda answer: 1.0]))
