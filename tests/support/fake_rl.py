"""A stand-in for prime-rl's `rl` command, which writes its documented outputs.

`$FAKE_RL` names a JSON file with its script. It trains nothing: the weights that it hands in are
copied from `script["weights"]`. With `script["tokenizer"]` its rollouts go through the shim and
verifiers' real training bridge. Without, it speaks for the shim itself, which starts far faster.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from tokenizers import Tokenizer

REWARD = "train/agg/all/agent/reward/mean"
# It leaves its session and its parent, as prime-rl's workers do.
STRAGGLER = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[2] == "True" else signal.SIG_DFL)
    open(sys.argv[1], "w").write(str(os.getpid()))
    time.sleep(600)
"""


class Mouthpiece:
    def __init__(self, script, size, model):
        self._reply, self._size, self._first = script.get("reply", {"says": "7"}), size, 0
        if "says" in self._reply:
            tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
            tokens = tokenizer.encode(self._reply["says"] + "<|end|>").ids
            self._reply = {"tokens": tokens, "cut_off": False}
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(json.loads(os.environ["TRAINSMITH_SHIM"])["socket"])
        self._lines, self._send_bytes = connection.makefile(), connection.sendall

    def rewards(self, rows):
        return [reward for row in rows for reward in self._group(row)]

    def _group(self, row):
        self._send({"group": {"first": self._first, "size": self._size, "row": row}})
        self._first += self._size
        while request := (message := json.loads(self._lines.readline())).get("request"):
            self._send({"reply": {"rollout": request["rollout"], **self._reply}})
        return [result["reward"] for result in message["results"] if not result["failed"]]

    def _send(self, message):
        self._send_bytes(json.dumps(message).encode() + b"\n")


def append(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(line if isinstance(line, str) else json.dumps(line), file=file)


def hang(out):
    while True:
        append(out / "logs/orchestrator.log", "Generating rollouts: 0/16")
        time.sleep(0.1)


def main():
    script = json.loads(Path(os.environ["FAKE_RL"]).read_text())
    assert sys.argv[1] == "@"
    config = tomllib.loads(Path(sys.argv[2]).read_text())
    out, orchestrator, notes = (
        Path(config["output_dir"]),
        config["orchestrator"],
        Path(script["notes"]),
    )
    (notes / "launch.json").write_text(
        json.dumps({"config": config, "variables": dict(os.environ)})
    )
    straggler = [sys.executable, "-c", STRAGGLER, notes / "straggler", str("stubborn" in script)]
    subprocess.run(straggler, check=True)
    size = orchestrator["group_size"]
    groups = orchestrator["batch_size"] // size

    def act(moment):
        action = script.get(moment, {})
        for process, line in action.get("log", {}).items():
            append(out / f"logs/{process}.log", line)
        time.sleep(action.get("sleep", 0))
        if "exit" in action:
            sys.exit(action["exit"])
        if "hang" in action:
            hang(out)
        return action

    act("start")
    if "tokenizer" in script:
        sys.path.insert(0, script["renderers"])
        from training_bridge import Bridge

        player = Bridge(script, config)
    else:
        player = Mouthpiece(script, size, config["model"]["name"])
    for step in range(1, config["max_steps"] + 1):
        # Rollouts that end in an error never fill a batch.
        while not (rewards := player.rewards(range((step - 1) * groups, step * groups))):
            pass
        row = {"step": step, "time": time.time()}
        append(out / "run_default/metrics.jsonl", row | {"inference/queue": 0})
        append(out / "run_default/metrics.jsonl", row | {REWARD: sum(rewards) / len(rewards)})
        finite = {} if "diverge" in act(f"step {step}") else {"optim/grad_norm": 0.3}
        append(out / "metrics.jsonl", row | {"perf/peak_memory": 9.0})
        append(out / "metrics.jsonl", row | {"optim/lr": 1e-6, **finite})
    weights = out / f"weights/step_{config['max_steps']}"
    shutil.copytree(script["weights"], weights)
    if not config["trainer"]["ckpt"].get("weights", {}).get("save_adapter_separately"):
        shutil.rmtree(weights / "lora_adapters", ignore_errors=True)
    act("saving")
    (weights / "STABLE").touch()
    act("end")


if __name__ == "__main__":
    main()
