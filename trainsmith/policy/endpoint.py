"""A sample-only policy: any model behind an OpenAI-compatible endpoint.

The endpoint's tokenizer is unknown. So the context is counted from the usage that it reports, and
estimated at three characters a token for what it has not yet seen. A request reserves a token for
each byte of its prompt, and is charged that if the endpoint reports nothing.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

import openai

from trainsmith.billing.budget import reserve
from trainsmith.config import RunConfig
from trainsmith.errors import Interrupt, ProviderDown, ProviderFailed
from trainsmith.models.chat import ToolSchema
from trainsmith.policy.endpoint_apis import APIS, Answer, Json
from trainsmith.policy.endpoint_context import cut_prompt, cut_reply, ollama_context, too_small
from trainsmith.policy.endpoint_faults import ContextFull, Refusal, translate
from trainsmith.policy.retry import Busy, Retrier, never_served
from trainsmith.runs.records import Tokens
from trainsmith.runs.run import Run, open_ref
from trainsmith.utils.keys import quote
from trainsmith.utils.seeds import provider_seed
from trainsmith.utils.toml import nest

_SHORTEST_REPLY = 128
# For what a server's chat template adds to a request.
_TEMPLATE_TOKENS = 1000
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass
class _Request:
    """One turn's request, as it bends to the server. `refused` are fields that it does without."""

    config: RunConfig
    messages: Sequence[Json]
    tools: Sequence[ToolSchema]
    max_tokens: int
    seed: int
    refused: frozenset[str]

    @property
    def is_opening(self) -> bool:
        return all(message["role"] != "assistant" for message in self.messages)

    def fields(self) -> Json:
        agent, api = self.config.agent, APIS[self.config.endpoint.api]
        # Sent even at 1, since vLLM and llama.cpp have other defaults.
        fields: Json = {"model": agent.model, "temperature": agent.temperature}
        fields |= api.request(self.messages, self.tools, self.max_tokens, self.seed)
        if "max_tokens" in self.refused & fields.keys():
            fields["max_completion_tokens"] = fields["max_tokens"]
        return {name: value for name, value in fields.items() if name not in self.refused}

    def adapt(self, refusal: Refusal, failure: Exception) -> bool:
        """Change what the server may have minded. False if there is nothing left to try."""
        if isinstance(failure, ContextFull):
            # Some servers count the whole of the allowed reply against the context.
            self.max_tokens //= 2
            return self.max_tokens >= _SHORTEST_REPLY
        signs = {
            "max_tokens": "max_completion_tokens",
            "seed": r"\bseed\b",
            "include": "encrypted.content is not supported",
        }
        # A model that takes no temperature samples at 1, so no other may be dropped.
        signs |= {"temperature": "temperature"} if self.config.agent.temperature == 1 else {}
        minded = {name for name in signs.keys() & self.fields() if refusal.says(signs[name])}
        if not (minded and refusal.is_about_the_request):
            return False
        self.refused |= minded
        return True


class EndpointPolicy:
    """The agent of a run whose `agent.policy` is `openai`. It cannot be trained."""

    def __init__(self, run: Run) -> None:
        self._run = run
        config = run.config
        self._client = openai.OpenAI(
            base_url=config.endpoint.url,
            # A server of one's own often takes no key, but the SDK insists on one.
            api_key=os.environ.get(config.endpoint.key_variable, "").strip() or "none",
            max_retries=0,
            timeout=config.retry.patience_seconds,
        )
        # Kept between turns, since a refused request counts against the rate limit.
        self._refused: dict[tuple[str, float], frozenset[str]] = {}
        self.stated_context: int | None = None

    def reply(
        self,
        messages: Sequence[Json],
        tools: Sequence[ToolSchema],
        max_tokens: int,
        seed: int,
        interrupt: Interrupt,
    ) -> Answer:
        """Ask for the next message, retrying while the endpoint is busy. Each try is charged.

        Raises ContextFull if the agent's own turns may have filled the context.
        """
        # Read again, since a resume may have mended the agent's settings.
        config = open_ref(self._run.store, self._run.ref).config
        key = config.agent.model, config.agent.temperature
        refused = self._refused.get(key, frozenset())
        request = _Request(config, messages, tools, max_tokens, provider_seed(seed), refused)
        url, seconds = config.endpoint.url, config.retry.patience_seconds
        try:
            with Retrier(url, seconds, self._run.waits, interrupt) as retrier:
                answer, response = retrier.repeat(lambda: self._send(retrier, request))
            stated = ollama_context(self._client, config, response)
            self._refused[key], self.stated_context = request.refused, stated
            if stated and stated < config.agent.max_context_tokens:
                raise too_small(config, f"Ollama has {stated:,} and cuts longer prompts unasked")
            if evidence := cut_prompt(messages, answer):
                raise ContextFull(evidence)
        except ContextFull as full:
            if request.is_opening:
                raise too_small(config, full) from None
            raise
        if evidence := cut_reply(config, max_tokens, answer):
            raise too_small(config, evidence)
        return answer

    def _send(self, retrier: Retrier, request: _Request) -> tuple[Answer, Json]:
        config, fields, refusal = request.config, request.fields(), None
        api, extra = APIS[config.endpoint.api], nest(config.endpoint.extra_values())
        with reserve(self._run, _worst_case(fields), "the agent's turn") as bill:
            try:
                given = retrier.call(lambda: api.send(self._client, fields, extra))
                response = _as_json(given)
                if answer := api.read(response):
                    bill.tokens = answer.usage or bill.tokens
                    return answer, response
                failure = _failure_in(response or given, request)
            except openai.APIConnectionError as error:
                failure = Busy(f"it cannot be reached ({quote(error)})")
                if never_served(None, error):
                    bill.waive()
            except openai.APIStatusError as error:
                refusal = _refusal(error)
                failure = translate(refusal, config, request.is_opening)
                if refusal.is_free(error):
                    bill.waive()
        if refusal and request.adapt(refusal, failure):
            return self._send(retrier, request)
        # Raised out here, the SDK's error is not attached. It holds the request, with its key.
        raise failure


def _worst_case(fields: Json) -> Tokens:
    """We have no tokenizer, but no token is shorter than a byte."""
    conversation = fields.get("messages") or fields["input"]
    prompt = json.dumps([conversation, fields["tools"]], ensure_ascii=False)
    return Tokens(
        prefill=len(prompt.encode(errors="replace")) + _TEMPLATE_TOKENS,
        sampled=max(fields.get(limit, 0) for limit in _LIMITS),
    )


def _as_json(response: object) -> Json:
    if isinstance(response, openai.BaseModel):
        return response.to_dict(mode="json", exclude_none=True, warnings=False)
    return {}


def _refusal(error: openai.APIStatusError) -> Refusal:
    """From the body, since the SDK's own message leaves out the codes."""
    seconds = error.response.headers.get("retry-after", "").partition(".")[0]
    text = f"{error.status_code} {error.body or ''}"
    return Refusal(error.status_code, text, float(seconds) if seconds.isdecimal() else 0)


def _failure_in(response: object, request: _Request) -> Exception:
    """The error in a response with status 200, as OpenRouter gives once a model has begun."""
    if not isinstance(response, dict):
        if request.is_opening and "<html" in str(response).lower():
            return ProviderDown(f"check endpoint.url: {request.config.endpoint.url} is a web page")
    elif isinstance(error := (response.get("choices") or [response])[0].get("error"), dict):
        code = error.get("code")
        refusal = Refusal(code if isinstance(code, int) else 500, str(error))
        failure = translate(refusal, request.config, request.is_opening)
        # Each such try is charged its worst case, so they must be few.
        if not isinstance(failure, Busy):
            return failure
        response = error
    return ProviderFailed(f"the endpoint's answer is a failure: {quote(response):.300}")
