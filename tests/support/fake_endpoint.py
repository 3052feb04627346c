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
    """`answer` maps a request to a message, or to a status and its reason."""

    def __init__(self, answer):
        self.answer, self.requests, self.finish_reason = answer, [], "stop"
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._complete)

    async def _complete(self, request):
        self.requests.append(body := await request.json())
        if (given := request.headers["Authorization"]) != f"Bearer {KEY}":
            answer = 401, f"{given} is wrong"
        else:
            answer = _fault(body["messages"]) or self.answer(body)
        if isinstance(answer, tuple):
            return web.json_response({"error": {"message": answer[1]}}, status=answer[0])
        usage = {"prompt_tokens": 110 * len(body["messages"]), "completion_tokens": 10}
        return web.json_response(
            {"choices": [{"message": answer, "finish_reason": self.finish_reason}], "usage": usage}
        )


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
