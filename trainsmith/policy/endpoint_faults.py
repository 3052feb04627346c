"""Sorts an endpoint's errors: wait, try again, end one episode, or stop the run.

A status says little. An empty account is a 400, 402, 403 or 429, depending on the provider, and
Gemini words a limit for the minute just as OpenAI words an empty account.
"""

import re
from dataclasses import dataclass

from trainsmith.config import RunConfig
from trainsmith.errors import ProviderDown, RequestRefused
from trainsmith.policy.retry import Busy, never_served
from trainsmith.utils.keys import quote

LOWER_THE_LIMITS = (
    "lower agent.max_context_tokens or agent.max_turn_tokens, which after the first turn takes a "
    "new run"
)
_BAD_CALL = r"tool_use_failed|(failed to parse|error parsing) tool call"
_FLAGGED = r"flagged|content_filter|content_policy|bio_policy|policy_violation"
_NO_CREDIT = (
    r"insufficient[_ ](quota|credit|balance)|credit.balance|credits are depleted|billing_error"
    r"|(spend|usage)_limit_(exceeded|reached)|API usage limits|spending (cap|limit)"
    r"|(key|budget) limit exceeded"
)
# Not OpenAI's and Groq's limits "per day", which refill by the minute.
_NO_QUOTA = r"PerDay|free-models-per-day|\blimit: 0\b"
_TOO_LONG = (
    r"context.(length|size|window)|prompt is too long|maximum model length"
    r"|input token count.{0,30}exceeds"
)
_NOT_SET_UP = r"does not support tools|--jinja|--enable-auto-tool-choice"
_BAD_FIELD = r"unsupported|not supported|(unknown|unrecognized) (param|field|name|request arg)"
_LIMITS = r"max_(completion_|output_)?tokens"


class ContextFull(RequestRefused):
    """The conversation is longer than the endpoint's model can hold."""


class UnreadableCall(RequestRefused):
    """The server could not parse its model's tool call. That is the model's fault, and its turn."""


@dataclass(frozen=True)
class Refusal:
    """An error from an endpoint. `text` is its whole body, and so may hold a key."""

    status: int
    text: str
    retry_after: float = 0

    def says(self, pattern: str) -> bool:
        """Whether the body has the pattern, in any case."""
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    def is_free(self, error: BaseException) -> bool:
        """Whether it cost nothing. A call that did not parse was sampled first."""
        return never_served(self.status, error) and not self.says(_BAD_CALL)

    @property
    def is_about_the_request(self) -> bool:
        """Whether a request with other fields might be taken."""
        return self.status in {400, 422} and not self.says(f"{_BAD_CALL}|{_FLAGGED}")


def translate(refusal: Refusal, config: RunConfig, opening: bool) -> Exception:
    """Our own error for an endpoint's, without the key.

    An `opening` request has nothing of the agent's in it, so every episode would meet its refusal.
    """
    url, status, says = config.endpoint.url, refusal.status, refusal.says
    detail = quote(refusal.text)
    # First, since these quote the conversation, which may have any words in it.
    if says(_BAD_CALL):
        return UnreadableCall(f"{url} could not parse its model's tool call: {detail}")
    if status in {400, 403} and says(_FLAGGED):
        return RequestRefused(f"{url} refused the conversation: {detail}")
    if cause := _lasting_cause(refusal, config):
        return ProviderDown(f"{cause}: {detail}")
    if status in {400, 413, 422, 500} and says(_TOO_LONG):
        return ContextFull(f"it refused the prompt: {detail}")
    if status in {402, 408, 409, 429} or status >= 500:
        return Busy(detail, refusal.retry_after)
    if opening or says(_BAD_FIELD):
        return ProviderDown(f"{url} refuses the run's requests{_cure(refusal, config)}: {detail}")
    return RequestRefused(f"{url} refused the request: {detail}")


def _lasting_cause(refusal: Refusal, config: RunConfig) -> str | None:
    """Why no request will be served until the user has done something, if that is so."""
    endpoint, status, says = config.endpoint, refusal.status, refusal.says
    url = endpoint.url
    # OpenRouter also answers 402 while requests under way hold the balance, and then names a wait.
    unpaid = status == 402 and not (refusal.retry_after or says("in_flight_budget"))
    if unpaid or (status != 402 and says(_NO_CREDIT)):
        return f"the account at {url} is out of credit or at its spending limit; add to it"
    if status == 429 and says(_NO_QUOTA):
        return f"the account at {url} has no quota left for {config.agent.model} today"
    if status in {413, 429} and says(r"request too large.*per min"):
        return (
            f"one request is over the account's limit for a whole minute at {url}; have that "
            f"raised, or {LOWER_THE_LIMITS}"
        )
    if refusal.retry_after > config.retry.patience_seconds:
        return f"{url} asks for a wait of {refusal.retry_after:,.0f} s (retry.patience_seconds)"
    if status in {400, 404} and endpoint.api == "chat" and says(r"v1/responses|Responses API"):
        return f'{config.agent.model} needs endpoint.api = "responses"'
    if status in {401, 403} or says(r"API key not valid|API_KEY_INVALID"):
        return f"{url} refused the key in {endpoint.key_variable}"
    if says(_NOT_SET_UP):
        return f"{url} has no tool calls for {config.agent.model}"
    if status in {404, 405, 410, 501}:
        return "check endpoint.url, endpoint.api and agent.model"
    return None


def _cure(refusal: Refusal, config: RunConfig) -> str:
    extra = (re.split(r"\.|_effort", name)[0] for name in config.endpoint.extra_values())
    if refusal.says("temperature") and config.agent.temperature != 1:
        return "; set agent.temperature = 1"
    if any(map(refusal.says, extra)):
        return "; change endpoint.extra_fields"
    return "; change agent.max_turn_tokens" if refusal.says(_LIMITS) else ""
