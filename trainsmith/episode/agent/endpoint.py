"""Turns from an OpenAI-compatible endpoint, which takes messages and has tool calls of its own."""

import json
from dataclasses import dataclass

from trainsmith.episode.agent.messages import Message, exchange, read_message
from trainsmith.episode.agent.prompt import answers_to
from trainsmith.episode.agent.tools import SCHEMAS
from trainsmith.errors import Interrupt
from trainsmith.models.tool_calls import Reply
from trainsmith.policy.endpoint import EndpointPolicy
from trainsmith.policy.endpoint_apis import Answer
from trainsmith.policy.endpoint_context import too_small
from trainsmith.policy.endpoint_faults import ContextFull, UnreadableCall
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import NoTurn
from trainsmith.runs.records import SampledTurn
from trainsmith.runs.run import Run

# We have no tokenizer, so what the endpoint has not yet counted is estimated.
_CHARACTERS_PER_TOKEN = 3
# A context with less than this left is as good as full.
_SLACK_TOKENS = 256
# Stands for a call that the server kept to itself, and is answered as any that does not parse.
_UNREADABLE: Message = {
    "role": "assistant",
    "tool_calls": [{"type": "function", "function": {"name": "unreadable", "arguments": "?"}}],
}


@dataclass(frozen=True)
class EndpointAgent:
    """An `Agent` that exchanges chat messages with an endpoint."""

    policy: EndpointPolicy

    def sample(
        self, run: Run, episode: StoredEpisode, number: int, interrupt: Interrupt
    ) -> SampledTurn | NoTurn:
        """Send the episode's messages so far, and return the reply."""
        messages: list[Message] = list(episode.prompt.read().messages)
        used, at_most = _estimate([*messages, *SCHEMAS]), _bytes([*messages, *SCHEMAS])
        for slots in map(episode.turn, range(number)):
            turn = slots.sampled.read()
            said, *answers = exchange(turn.message or {}, answers_to(slots.read()), len(messages))
            messages += [said, *answers]
            counted = turn.usage.prefill + turn.usage.sampled if turn.usage else 0
            used = (counted or used + _estimate([said])) + _estimate(answers)
            at_most = (counted or at_most + _bytes([said])) + _bytes(answers)
        max_tokens = run.config.agent.room_for_reply(used)
        if not max_tokens:
            return "out_of_context"
        seed = episode.assignment.sampling_seed(number)
        try:
            answer = self.policy.reply(messages, SCHEMAS, max_tokens, seed, interrupt)
        except UnreadableCall:
            answer = Answer(_UNREADABLE, cut_off=False, usage=None)
        except ContextFull as full:
            # The agent is at fault only if it may have used up what the run allows.
            if at_most + _SLACK_TOKENS < run.config.agent.max_context_tokens:
                raise too_small(run.config, full) from None
            return "out_of_context"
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
        return read_message(turn.message or {})


def _estimate(messages: list[Message]) -> int:
    return len(json.dumps(messages, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN


def _bytes(messages: list[Message]) -> int:
    return len(json.dumps(messages, ensure_ascii=False).encode(errors="replace"))
