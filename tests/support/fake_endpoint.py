"""A strict stand-in for an OpenAI-compatible server."""

import json

from aiohttp import web

KEY = "sk-dummy-0123456789"


def calling(*calls, **more):
    """Each call is a name, and its arguments as a dict or as raw text."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
        for name, given in calls
    ]
    tool_calls = [
        {"id": f"id{n}", "type": "function", "function": f} for n, f in enumerate(functions)
    ]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls, **more}


class FakeEndpoint:
    """`answer` maps a request to a message, or to a status, its reason or body, and any headers.

    On the Responses API it gives output items in place of a message.
    """

    def __init__(self, answer):
        self.answer, self.requests, self.finish_reason = answer, [], "stop"
        self.count = lambda messages: 110 * len(messages)
        self.fingerprint, self.loaded = None, None
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._complete)
        self.app.router.add_post("/v1/responses", self._respond)
        self.app.router.add_get("/api/ps", self._list_loaded)

    def be_ollama(self, context, lists_models=True):
        """Drop the oldest messages but the system's until the rest fit, at a token a word."""

        def count(messages):
            sizes = [len(json.dumps(message).split()) + 60 for message in messages]
            first = int(messages[0]["role"] == "system")
            while sum(sizes) > context and len(sizes) > first + 1:
                del sizes[first]
            return min(sum(sizes), context)

        self.count, self.fingerprint = count, "fp_ollama"
        self.loaded = [{"name": "big:latest", "context_length": context}] if lists_models else None

    async def _list_loaded(self, _):
        return web.json_response({"models": self.loaded}) if self.loaded else _error(404, "no")

    async def _complete(self, request):
        self.requests.append(body := await request.json())
        if (given := request.headers["Authorization"]) != f"Bearer {KEY}":
            answer = 401, f"{given} is wrong"
        else:
            answer = _fault(body["messages"]) or self.answer(body)
        if isinstance(answer, tuple):
            return _error(*answer)
        return web.json_response(
            {
                "choices": [{"message": answer, "finish_reason": self.finish_reason}],
                "usage": {"prompt_tokens": self.count(body["messages"]), "completion_tokens": 10},
                "system_fingerprint": self.fingerprint,
            }
        )

    async def _respond(self, request):
        self.requests.append(body := await request.json())
        answer = _fault_in_items(body["input"]) or self.answer(body)
        if isinstance(answer, tuple):
            return _error(*answer)
        cut_off = answer[-1]["type"] == "reasoning"
        sampled, prefill = body["max_output_tokens"] if cut_off else 10, self.count(body["input"])
        return web.json_response(
            {
                "status": "incomplete" if cut_off else "completed",
                "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
                "error": None,
                "output": answer,
                "usage": {
                    "input_tokens": prefill,
                    "input_tokens_details": {"cached_tokens": 100},
                    "output_tokens": sampled,
                    "total_tokens": prefill + sampled,
                },
            }
        )


def _error(status, reason, headers=None):
    body = {"error": {"message": reason}} if isinstance(reason, str) else reason
    return web.json_response(body, status=status, headers=headers)


def _fault_in_items(items):
    kinds = [item.get("type") for item in items]
    made, answered = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    if made != answered:
        return 400, "each call needs one answer"
    for item, after in zip(items, [*kinds[1:], None], strict=True):
        if item.get("type") == "reasoning" and "encrypted_content" not in item:
            return 404, "nothing is stored"
        if item.get("type") == "reasoning" and after not in {"message", "function_call"}:
            return 400, "reasoning was provided without its required following item"


def _fault(messages):
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    if [call["id"] for call in calls] != [
        m["tool_call_id"] for m in messages if m["role"] == "tool"
    ]:
        return 400, "each call needs one answer"
    try:
        [json.loads(call["function"]["arguments"]) for call in calls]
    except ValueError:
        return 400, "an earlier call is not JSON"
