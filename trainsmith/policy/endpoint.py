"""A sample-only policy: any model behind an OpenAI-compatible chat completions endpoint.

The endpoint's tokenizer is unknown. So the context is counted from the usage that it reports, and
estimated at three characters a token for what it has not yet seen. A request reserves a token for
each byte of its prompt, and is charged that if the endpoint reports nothing.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import openai

from trainsmith.billing.budget import reserve
from trainsmith.errors import Interrupt, ProviderDown, ProviderFailed, RequestRefused
from trainsmith.models.chat import ToolSchema, as_functions
from trainsmith.policy.retry import Busy, Retrier, never_served
from trainsmith.runs.records import Tokens
from trainsmith.runs.run import Run
from trainsmith.utils.keys import quote
from trainsmith.utils.seeds import provider_seed

_TOO_LONG = re.compile(
    r"context.(length|size|window)|prompt is too long|maximum model length", re.I
)
_SHORTEST_REPLY = 128
# For what a server's chat template adds to a request.
_TEMPLATE_TOKENS = 1000


class ContextFull(RequestRefused):
    """The conversation is longer than the endpoint's model can hold."""


@dataclass(frozen=True)
class Answer:
    """An endpoint's reply.

    `message` is as the endpoint gave it, so that it can be sent back with all of its fields.
    """

    message: dict[str, Any]
    cut_off: bool
    usage: Tokens | None


class EndpointPolicy:
    """The agent of a run whose `agent.policy` is `openai`. It cannot be trained."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._config = config = run.config
        self._client = openai.OpenAI(
            base_url=config.endpoint.url,
            # A server of one's own often takes no key, but the SDK insists on one.
            api_key=os.environ.get(config.endpoint.key_variable, "").strip() or "none",
            max_retries=0,
            timeout=config.retry.patience_seconds,
        )

    def reply(
        self,
        messages: Sequence[dict[str, Any]],
        tools: Sequence[ToolSchema],
        max_tokens: int,
        seed: int,
        interrupt: Interrupt,
    ) -> Answer:
        """Ask for the next message, retrying while the endpoint is busy. Each try is charged."""
        request = {
            "model": self._config.agent.model,
            "messages": list(messages),
            "tools": as_functions(tools),
            "temperature": self._config.agent.temperature,
            "max_tokens": max_tokens,
            "seed": provider_seed(seed),
        }
        seconds = self._config.retry.patience_seconds
        with Retrier(self._config.endpoint.url, seconds, self._run.waits, interrupt) as retrier:
            return retrier.repeat(lambda: self._send(retrier, request))

    def _send(self, retrier: Retrier, request: dict[str, Any]) -> Answer:
        create = self._client.chat.completions.create
        with reserve(self._run, _worst_case(request), "the agent's turn") as bill:
            try:
                answer = _answer(retrier.call(lambda: create(**request)))
                bill.tokens = answer.usage or bill.tokens
                return answer
            except openai.APIConnectionError as error:
                failure: Exception = Busy(f"it cannot be reached ({quote(error)})")
                if never_served(None, error):
                    bill.waive()
            except openai.APIStatusError as error:
                failure = self._translate(error.status_code, quote(error))
                if never_served(error.status_code, error):
                    bill.waive()
        if isinstance(failure, RequestRefused) and _adapt(request, failure):
            return self._send(retrier, request)
        # Raised out here, the SDK's error is not attached. It holds the request, with its key.
        raise failure

    def _translate(self, status: int, detail: str) -> Exception:
        endpoint = self._config.endpoint
        if status in {401, 403}:
            return ProviderDown(
                f"{endpoint.url} refused the key in {endpoint.key_variable}: {detail}"
            )
        if status == 404:
            return ProviderDown(f"check endpoint.url and agent.model: {detail}")
        if status in {402, 408, 409, 429} or status >= 500:
            return Busy(detail)
        kind = ContextFull if _TOO_LONG.search(detail) else RequestRefused
        return kind(f"{endpoint.url} refused the request: {detail}")


def _worst_case(request: dict[str, Any]) -> Tokens:
    """We have no tokenizer, but no token is shorter than a byte."""
    prompt = json.dumps([request["messages"], request["tools"]], ensure_ascii=False)
    return Tokens(
        prefill=len(prompt.encode(errors="replace")) + _TEMPLATE_TOKENS,
        sampled=request.get("max_tokens") or request["max_completion_tokens"],
    )


def _adapt(request: dict[str, Any], refusal: RequestRefused) -> bool:
    """Change what the server may have minded. False if there is nothing left to try."""
    limit = "max_tokens" if "max_tokens" in request else "max_completion_tokens"
    if isinstance(refusal, ContextFull):
        # Some servers count the whole of the allowed reply against the context.
        request[limit] //= 2
        return bool(request[limit] >= _SHORTEST_REPLY)
    if "max_completion_tokens" in str(refusal) and limit == "max_tokens":
        request["max_completion_tokens"] = request.pop(limit)
        return True
    return "seed" in str(refusal) and request.pop("seed", None) is not None


def _answer(response: Any) -> Answer:
    choices = getattr(response, "choices", None)
    if not choices or not choices[0].message or choices[0].finish_reason == "error":
        raise ProviderFailed(f"the endpoint's answer is a failure: {quote(response):.300}")
    return Answer(
        choices[0].message.model_dump(mode="json", exclude_none=True, warnings=False),
        choices[0].finish_reason == "length",
        _tokens(response.usage),
    )


def _tokens(usage: Any) -> Tokens | None:
    if not (usage and usage.prompt_tokens):
        return None
    prefill, details = usage.prompt_tokens, usage.prompt_tokens_details
    # Some servers count thinking in the total alone.
    sampled = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prefill)
    cached = min(prefill, (details and details.cached_tokens) or 0)
    return Tokens(prefill=prefill, cached=cached, sampled=sampled)
