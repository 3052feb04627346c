"""Converts a model folder with llama.cpp's converter, and serves it with `llama-server`.

$LLAMA_CPP_CONVERTER is the path of `convert_hf_to_gguf.py`, and $LLAMA_SERVER that of the server;
each may be on PATH instead. The converter pins transformers 4 and needs sentencepiece, so it runs
under $TRANSFORMERS_4_PYTHON if that is set.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from trainsmith.models.chat import as_functions

Json = dict[str, Any]

_PROGRAMS = {"LLAMA_CPP_CONVERTER": "convert_hf_to_gguf.py", "LLAMA_SERVER": "llama-server"}
_START_SECONDS = 120


class Server:
    """A running `llama-server`. Tools are given bare, as `ToolSpec.schema` has them, or wrapped."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def __call__(self, messages: Sequence[Json], tools: Sequence[Json] | None = None) -> Json:
        """The reply as an OpenAI message. No sampling settings are sent."""
        reply = self._post("/v1/chat/completions", _request(messages, tools))
        return dict(reply["choices"][0]["message"])

    def prompt(self, messages: Sequence[Json], tools: Sequence[Json] | None = None) -> list[int]:
        """The tokens that the server would give the model."""
        text = self._post("/apply-template", _request(messages, tools))["prompt"]
        return list(self._post("/tokenize", {"content": text, "add_special": True})["tokens"])

    def _post(self, path: str, body: Json) -> Any:
        response = self._client.post(path, json=body)
        if response.is_error:
            raise RuntimeError(f"llama-server answered {response.status_code}: {response.text}")
        return response.json()


def missing() -> str | None:
    """Why no model can be served here, if none can."""
    for variable, name in _PROGRAMS.items():
        if not _program(variable):
            return f"llama.cpp's {name} is not on PATH, and ${variable} is not set"
    return None


@contextmanager
def served(folder: Path, threads: int = 1, precision: str = "q8_0") -> Iterator[Server]:
    """Yields `ask`, where `ask(messages, tools=None)` is the served model's reply."""
    if reason := missing():
        raise RuntimeError(reason)
    with TemporaryDirectory() as scratch:
        model, log = Path(scratch, "model.gguf"), Path(scratch, "server.log")
        _convert(folder, model, precision)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = [_program("LLAMA_SERVER"), "--model", str(model), "--jinja"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--threads", str(threads)]
        # GGUF has no place for this limit, and a model that never stops would fill its context.
        settings = json.loads((folder / "generation_config.json").read_bytes())
        command += ["--n-predict", str(settings.get("max_new_tokens", -1))]
        with log.open("wb") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file)
        try:
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
                _wait_until_ready(client, process, log)
                yield Server(client)
        finally:
            process.kill()
            process.wait()


def _program(variable: str) -> str:
    return os.environ.get(variable) or shutil.which(_PROGRAMS[variable]) or ""


def _convert(folder: Path, model: Path, precision: str) -> None:
    python = os.environ.get("TRANSFORMERS_4_PYTHON") or sys.executable
    command = [python, _program("LLAMA_CPP_CONVERTER"), str(folder)]
    command += ["--outtype", precision, "--outfile", str(model)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the converter failed:\n{done.stderr[-4000:]}")


def _wait_until_ready(client: httpx.Client, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.1)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-4000:]}")


def _request(messages: Sequence[Json], tools: Sequence[Json] | None) -> Json:
    bare = [tool.get("function", tool) for tool in tools or []]
    return {"messages": list(messages)} | ({"tools": as_functions(bare)} if bare else {})
