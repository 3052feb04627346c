"""Turns from an OpenAI-compatible endpoint, which takes messages and has tool calls of its own."""

import json
from dataclasses import dataclass
from typing import Any

from trainsmith.episode.agent.prompt import answers_to
from trainsmith.episode.agent.tools import SCHEMAS
from trainsmith.errors import Interrupt
from trainsmith.models.tool_calls import THINK, THINK_END, MalformedCall, Reply, ToolCall
from trainsmith.policy.endpoint import ContextFull, EndpointPolicy
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.records import SampledTurn
from trainsmith.runs.run import Run

Message = dict[str, Any]

# We have no tokenizer, so what the endpoint has not yet counted is estimated.
_CHARACTERS_PER_TOKEN = 3


@dataclass(frozen=True)
class EndpointAgent:
    """An `Agent` that exchanges chat messages with an endpoint."""

    policy: EndpointPolicy

    def sample(
        self, run: Run, episode: StoredEpisode, number: int, interrupt: Interrupt
    ) -> SampledTurn | None:
        """Send the episode's messages so far, and return the reply."""
        messages: list[Message] = list(episode.prompt.read().messages)
        used = _estimate([*messages, *SCHEMAS])
        for slots in map(episode.turn, range(number)):
            turn = slots.sampled.read()
            said, *answers = _exchange(turn.message or {}, answers_to(slots), len(messages))
            messages += [said, *answers]
            counted = turn.usage.prefill + turn.usage.sampled if turn.usage else 0
            used = (counted or used + _estimate([said])) + _estimate(answers)
        max_tokens = run.config.agent.room_for_reply(used)
        if not max_tokens:
            return None
        seed = episode.assignment.sampling_seed(number)
        try:
            answer = self.policy.reply(messages, SCHEMAS, max_tokens, seed, interrupt)
        except ContextFull:
            # Before its first word the agent cannot be at fault.
            if not number:
                raise
            return None
        return SampledTurn(
            prompt=[],
            tokens=[],
            logprobs=[],
            cut_off=answer.cut_off,
            message=answer.message,
            usage=answer.usage,
        )

    def read(self, turn: SampledTurn) -> tuple[Reply, str]:
        """Return the reply's tool calls, and its text for the transcript."""
        message = turn.message or {}
        content = str(message.get("content") or "")
        thinking = str(message.get("reasoning_content") or message.get("reasoning") or "")
        attempts = [_attempt(call) for call in _calls(message)]
        lines = [f"{THINK}\n{thinking}\n{THINK_END}" if thinking else "", content]
        for attempt, call in zip(attempts, _calls(message), strict=True):
            lines.append(str(attempt) if isinstance(attempt, ToolCall) else json.dumps(call))
        return Reply(content, attempts, thinking), "\n".join(filter(None, lines))


def _calls(message: Message) -> list[Message]:
    return list(message.get("tool_calls") or ())


def _attempt(call: Message) -> ToolCall | MalformedCall:
    function = call.get("function") or {}
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        return MalformedCall("the arguments did not parse", "them as one JSON object")
    return ToolCall(str(function.get("name")), arguments)


def _exchange(said: Message, answers: list[dict[str, str]], serial: int) -> list[Message]:
    """A turn and its answers, in the form that strict servers insist on."""
    calls = []
    for number, call in enumerate(_calls(said)):
        attempt = _attempt(call)
        # Some servers parse old calls again, and refuse the whole request over a broken one.
        arguments = attempt.arguments if isinstance(attempt, ToolCall) else {}
        function = (call.get("function") or {}) | {
            "arguments": json.dumps(arguments, ensure_ascii=False)
        }
        calls.append(
            call | {"id": call.get("id") or f"call{serial}x{number}", "function": function}
        )
    rest = {key: value for key, value in said.items() if key != "tool_calls"}
    if not calls:
        return [rest | {"role": "assistant", "content": said.get("content") or ""}, *answers]
    replies = (a | {"tool_call_id": call["id"]} for a, call in zip(answers, calls, strict=True))
    return [rest | {"role": "assistant", "tool_calls": calls}, *replies]


def _estimate(messages: list[Message]) -> int:
    return len(json.dumps(messages, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN
