"""Finds a server whose context is smaller than the run's, even if it answers without complaint.

Ollama drops the oldest messages of a long prompt, the task first, and says nothing. It is asked for
its size. Any other server can be judged only by the tokens that it reports.
"""

import random
import re
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

import openai

from trainsmith.config import RunConfig
from trainsmith.errors import ProviderDown
from trainsmith.policy.endpoint_apis import Answer, Json
from trainsmith.policy.endpoint_faults import LOWER_THE_LIMITS

_OLLAMA_PORT, _OLLAMA_SECONDS = 11434, 5
# Not single letters, which JSON's escapes would add to.
_WORD = re.compile(r"[^\W_]{2,}")
# A word takes a token at least, but for the few tokens that span two.
_FEWEST_TOKENS_A_WORD = 0.8
_ONE_TOKEN_WORDS = ("the", "and", "of", "to", "in", "is", "it", "on", "at", "by", "or", "we")


def too_small(config: RunConfig, cause: object) -> ProviderDown:
    """The error that stops a run whose server holds less than the agent was promised."""
    return ProviderDown(
        f"{config.endpoint.url} holds less than the {config.agent.max_context_tokens:,} tokens of "
        f"agent.max_context_tokens, as {cause}. Restart the server with more "
        "(OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp, --max-model-len for vLLM), "
        f"or {LOWER_THE_LIMITS}"
    )


def ollama_context(client: openai.OpenAI, config: RunConfig, response: Json) -> int | None:
    """The context with which Ollama has loaded the model. None if it is not known."""
    url, model = config.endpoint.url.rstrip("/"), config.agent.model.lower()
    # Its Responses API gives no fingerprint.
    if response.get("system_fingerprint") != "fp_ollama" and urlsplit(url).port != _OLLAMA_PORT:
        return None
    try:
        loaded = client.get(
            f"{url.removesuffix('/v1')}/api/ps", cast_to=Json, options={"timeout": _OLLAMA_SECONDS}
        )
        sizes = {each["name"].lower(): int(each["context_length"]) for each in loaded["models"]}
    except (openai.APIError, LookupError, TypeError, ValueError):
        # A proxy may pass on `/v1` alone.
        return None
    return sizes.get(model) or sizes.get(f"{model}:latest")


def cut_prompt(messages: Sequence[Json], answer: Answer) -> str | None:
    """The evidence, if the server read fewer tokens than the messages can have."""
    words = sum(len(_WORD.findall(text)) for text in _texts(messages))
    if answer.usage and answer.usage.prefill < words * _FEWEST_TOKENS_A_WORD:
        return f"it cut a prompt of {words:,} words to {answer.usage.prefill:,} tokens"
    return None


def cut_reply(config: RunConfig, max_tokens: int, answer: Answer) -> str | None:
    """The evidence, if the server ended a reply for its length well before the run's limits."""
    if not (answer.cut_off and (usage := answer.usage) and usage.sampled):
        return None
    room = min(max_tokens, config.agent.room_for_reply(usage.prefill))
    # Half, since a limit that does not fit is halved until it does.
    if usage.sampled < room // 2:
        return f"it cut off a reply at {usage.sampled:,} of the {room:,} tokens allowed"
    return None


def filler(tokens: int) -> str:
    """Text of about so many tokens under any tokenizer."""
    return " ".join(random.Random(0).choices(_ONE_TOKEN_WORDS, k=tokens))


def _texts(messages: Sequence[Json]) -> Iterator[str]:
    """What every chat template shows. Some leave out a reply's text, or the calls beside it."""
    for message in messages:
        if message["role"] != "assistant":
            yield message["content"]
        elif not message.get("content"):
            yield from (call["function"]["arguments"] for call in message.get("tool_calls", ()))
