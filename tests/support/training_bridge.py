"""Rollouts as prime-rl runs them: verifiers' env server and its renderer, over a scripted model.

Each is played through the shim and, given `script["job"]`, with that job loaded directly too. With
`script["replies"]` the model says those in turn, and what it is asked is written down.
It runs in the `rl` stand-in's process, and imports nothing of trainsmith.
"""

import asyncio
import json
import random
import re
import socket
import sys
import zlib
from pathlib import Path

import verifiers.v1 as vf
from aiohttp import web
from renderers import Qwen3RendererConfig
from transformers import AutoTokenizer
from verifiers.v1.configs.client import TrainClientConfig
from verifiers.v1.legacy import LegacyEnvServer
from verifiers.v1.serve import EnvClient

TOOLS = {"plus": "add", "minus": "subtract", "times": "multiply"}
# What prime-rl adds to the job's own settings.
SAMPLING = {"top_p": 1.0, "logprobs": True, "extra_body": {"top_k": -1, "cache_salt": "1"}}


def next_words(prompt):
    """Works through a chain of sums. By the question, it makes one of a model's usual slips."""
    question = re.findall(r"Start with [^.]*\.", prompt)[-1]
    results = re.findall(r"<tool_response>\n(.*?)\n</tool_response>", prompt)
    numbers = [result for result in results if result.isdecimal()]
    value = int(numbers[-1] if numbers else re.search(r"\d+", question)[0])
    steps, slip = (
        re.findall(r"(plus|minus|times) (\d+)", question),
        zlib.crc32(question.encode()) % 9,
    )
    if len(results) == 1 and slip < 4:
        return ["", "<tool_call>\n{broken\n</tool_call>", "well " * 200, call("divide", 1, 2)][slip]
    if len(numbers) == len(steps):
        return str(value + (slip == 4))
    word, operand = steps[len(numbers)]
    return call(TOOLS[word], value, int(operand))


def call(name, a, b):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'a': a, 'b': b}})}\n</tool_call>"


class Bridge:
    def __init__(self, script, config):
        self._script, self._config = script, config
        self._tokenizer = AutoTokenizer.from_pretrained(script["tokenizer"])
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._serve())

    def rewards(self, rows):
        played = {
            name: self._loop.run_until_complete(self._play(client, rows))
            for name, client in self._clients.items()
        }
        with Path(self._script["notes"], "rollouts.jsonl").open("a") as file:
            print(json.dumps(played), file=file)
        return [rollout["reward"] for rollout in played["shim"] if rollout["ok"]]

    async def _serve(self):
        app = web.Application()
        app.add_routes([web.post("/inference/v1/generate", self._generate)])
        app.add_routes([web.get("/v1/models", self._models)])
        await (runner := web.AppRunner(app, access_log=None)).setup()
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        orchestrator = self._config["orchestrator"]
        self._model = TrainClientConfig(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
            api_key_var="FAKE_RL",
            renderer=Qwen3RendererConfig(**orchestrator["renderer"]),
            renderer_model_name=self._script["tokenizer"],
        )
        self._sampling = vf.SamplingConfig(**orchestrator["train"]["sampling"], **SAMPLING)
        (source,) = orchestrator["train"]["source"]
        modules = {"shim": source["legacy"]["id"]}
        if "job" in self._script:
            sys.path.append(self._script["job"])
            modules["direct"] = "environment"
        added_by_prime_rl = {"max_seq_len": self._config["seq_len"]}
        self._clients, self._servers = {}, []
        for name, module in modules.items():
            random.seed(self._script["seed"])
            server = LegacyEnvServer(module, None, "tcp://127.0.0.1:0", added_by_prime_rl)
            self._servers.append(asyncio.create_task(server.run()))
            self._clients[name] = EnvClient(address=server.address)

    async def _play(self, client, rows):
        info, size = await client.info(), self._config["orchestrator"]["group_size"]
        asked = {"client": self._model, "model": "policy", "sampling": self._sampling}
        if info.requires_group_scoring:
            groups = (client.run_group(task_idx=row, n=size, **asked) for row in rows)
            traces = [trace for group in await asyncio.gather(*groups) for trace in group]
        else:
            runs = (client.run(task_idx=row, **asked) for row in rows for _ in range(size))
            traces = [episode.traces[0] for episode in await asyncio.gather(*runs)]
        return [
            {
                "reward": trace.reward,
                "ok": trace.ok,
                "turns": trace.num_turns,
                "sampled": trace.num_output_tokens,
                "sequences": trace.num_branches,
                "rows": info.num_tasks,
                "grouped": info.requires_group_scoring,
            }
            for trace in traces
        ]

    async def _models(self, _):
        length = self._config["inference"]["model"]["max_model_len"]
        return web.json_response({"data": [{"id": "policy", "max_model_len": length}]})

    def _next_tokens(self, body):
        prompt = self._tokenizer.decode(body["token_ids"])
        if "replies" not in self._script:
            return [*self._tokenizer.encode(next_words(prompt)), self._tokenizer.eos_token_id]
        with Path(self._script["notes"], "asked.jsonl").open("a") as file:
            print(json.dumps(body), file=file)
        replies = self._script["replies"]
        return self._tokenizer.encode(replies[sum(reply in prompt for reply in replies)])

    async def _generate(self, request):
        body = await request.json()
        whole = self._next_tokens(body)
        tokens = whole[: body["sampling_params"]["max_tokens"]]
        choice = {
            "token_ids": tokens,
            "logprobs": {"content": [{"token": f"token_id:{t}", "logprob": -0.5} for t in tokens]},
            "finish_reason": "stop" if tokens == whole else "length",
        }
        return web.json_response({"request_id": "r", "choices": [choice]})
