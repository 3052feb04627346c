"""Errors in the shapes that providers give them, as a `FakeEndpoint` takes them."""


def openai(status, message, code=None, kind="invalid_request_error", param=None):
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def anthropic(status, kind, message, **more):
    return status, {"type": "error", "error": {"type": kind, "message": message, **more}}


def gemini(status, message, quota=None):
    failure = {"@type": "type.googleapis.com/google.rpc.QuotaFailure"}
    details = [failure | {"violations": [{"quotaId": quota}]}] if quota else []
    state = "RESOURCE_EXHAUSTED" if status == 429 else "INVALID_ARGUMENT"
    error = {"code": status, "message": message, "status": state, "details": details}
    return status, [{"error": error}]


def openrouter(status, message, **metadata):
    return status, {"error": {"code": status, "message": message, "metadata": metadata}}


def llama_cpp(status, kind, message):
    return status, {"error": {"code": status, "message": message, "type": kind}}


# Gemini's are long enough that the quota's name comes after what we quote.
_QUOTA = "You exceeded your current quota, please check your plan and billing details." + " ." * 250
_GEMINI = "GenerateRequestsPer{}PerProjectPerModel-FreeTier"

NO_TEMPERATURE = openai(
    400,
    "Unsupported parameter: 'temperature' is not supported with this model.",
    param="temperature",
)
NEEDS_RESPONSES = openai(
    400,
    "Function tools with reasoning_effort are not supported for big in /v1/chat/completions. "
    "Please use /v1/responses instead.",
)
NO_CREDIT = [
    openai(429, _QUOTA, "insufficient_quota", "insufficient_quota"),
    openai(429, "", "credit_balance_exhausted", "insufficient_quota"),
    openai(429, "", "project_spend_limit_exceeded"),
    anthropic(400, "invalid_request_error", "Your credit balance is too low"),
    anthropic(400, "invalid_request_error", "You have reached your specified API usage limits."),
    anthropic(429, "rate_limit_error", "", details={"error_code": "enforced_spend_limit_reached"}),
    anthropic(402, "billing_error", ""),
    gemini(429, "Your prepayment credits are depleted."),
    openrouter(402, "Insufficient credits", limit_source="openrouter_credits"),
    openrouter(403, "Budget limit exceeded", limit_source="openrouter_workspace_budget"),
    (200, openrouter(402, "")[1]),
]
NO_QUOTA = [
    gemini(429, _QUOTA, _GEMINI.format("Day")),
    gemini(429, f"{_QUOTA} limit: 0, model: big", _GEMINI.format("Minute")),
    openrouter(429, "Rate limit exceeded: free-models-per-day."),
]
PASSING = [
    openai(429, "Rate limit reached on requests per day (RPD)", "rate_limit_exceeded", "requests"),
    anthropic(429, "rate_limit_error", "This request would exceed your organization's rate limit"),
    anthropic(529, "overloaded_error", "Overloaded"),
    gemini(429, f"{_QUOTA} limit: 10, model: big", _GEMINI.format("Minute")),
    openrouter(402, "Insufficient credits", limit_source="openrouter_in_flight_budget"),
]
TOO_LONG = [
    openai(400, "", "context_length_exceeded"),
    anthropic(400, "invalid_request_error", "prompt is too long"),
    gemini(
        400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."
    ),
    llama_cpp(400, "exceed_context_size_error", "request exceeds the available context size"),
]
