"""A stand-in for prime-rl's `rl` and `sft` commands, which writes the outputs that they write.

`$FAKE_RL` names a JSON file with its script. It trains nothing: the weights that it hands in are
copied from `script["weights"]`. What is under `script["sft"]` or `["rl"]` holds for that one.

With `script["tokenizer"]` its rollouts go through the shim and verifiers' real training bridge.
Without, it speaks for the shim itself, which starts far faster.

It saves checkpoints and resumes as prime-rl does.
"""

import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path

from tokenizers import Tokenizer

REWARD = "train/agg/all/agent/reward/mean"
READY = "[trainer0]:00:00:00    INFO Starting training loop (max_steps=2)"
# It leaves its session and its parent, as prime-rl's workers do.
STRAGGLER = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[2] == "True" else signal.SIG_DFL)
    open(sys.argv[1], "w").write(str(os.getpid()))
    time.sleep(600)
"""
# The trainer's two managers, under the name by which the pacer finds them.
MANAGERS = """
class CheckpointManager:
    def __init__(self, out, act):
        self.out, self.act = out, act

    def get_ckpt_path(self, step):
        return self.out / f"checkpoints/step_{step}/trainer"

    def save(self, step):
        self.get_ckpt_path(step).mkdir(parents=True)
        if "full" in self.act(f"checkpoint {step}"):
            raise BaseException("CheckpointException: No space left on device")
        (self.get_ckpt_path(step) / ".metadata").touch()

class WeightCheckpointManager:
    def save(self, step, write):
        write(step)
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


def compiled(seconds):
    """A line of torch's trace."""
    metrics = {"bwd_compilation_metrics": {"duration_us": int(seconds * 1e6)}, "attempt": 0}
    return f"V0101 00:00:00.000000 7 torch/_dynamo/utils.py:2009] {json.dumps(metrics)}"


def hang(out):
    while True:
        append(out / "logs/orchestrator.log", "Generating rollouts: 0/16")
        time.sleep(0.1)


def managers(out, act):
    (package := Path("site/prime_rl/trainer")).mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    (package / "ckpt.py").write_text(MANAGERS)
    sys.path.insert(0, str(Path("site").absolute()))
    module = importlib.import_module("prime_rl.trainer.ckpt")
    return module.CheckpointManager(out, act), module.WeightCheckpointManager()


def load_checkpoint(out, command, step):
    needed = [f"checkpoints/step_{step}/trainer/.metadata"]
    if command == "rl":
        needed.append(f"run_default/checkpoints/step_{step}/orchestrator/progress.pt")
        needed.append(f"run_default/broadcasts/step_{step}/STABLE")
    for path in needed:
        (out / path).read_bytes()


def play(script, config, done):
    """Gives the rewards of each step's rollouts."""
    size = config["orchestrator"]["group_size"]
    groups = config["orchestrator"]["batch_size"] // size
    if "tokenizer" in script:
        sys.path.insert(0, script["renderers"])
        from training_bridge import Bridge

        player = Bridge(script, config)
    else:
        player = Mouthpiece(script, size, config["model"]["name"])
    count = json.loads(os.environ["TRAINSMITH_SHIM"])["rows"]
    for step in range(done, config["max_steps"]):
        rows = [row % count for row in range(step * groups, (step + 1) * groups)]
        # Rollouts that end in an error never fill a batch.
        while not (rewards := player.rewards(rows)):
            pass
        yield rewards


def ahead(batches, after):
    """Samples the next batch while the trainer is at work."""
    sampled = []
    (sampling := threading.Timer(after, lambda: sampled.append(next(batches)))).start()

    def later():
        sampling.join()
        yield from sampled
        yield from batches

    return later()


def main():
    assert sys.argv[1] == "@"
    command, config = Path(sys.argv[2]).stem, tomllib.loads(Path(sys.argv[2]).read_text())
    script = json.loads(Path(os.environ["FAKE_RL"]).read_text())
    script |= script.get(command, {})
    done, interval = config["ckpt"].get("resume_step", 0), config["ckpt"].get("interval")
    out, notes = Path(config["output_dir"]), Path(script["notes"])
    append(notes / "commands", " ".join([command, *sys.argv[3:]]))
    if not done and any(out.glob("checkpoints/*")):
        raise FileExistsError(f"Directory '{out}' already contains checkpoints from a previous run")
    if "--dry-run" in sys.argv:
        sys.exit(script.get("refusal"))
    trainer = config.get("trainer", config)
    launch = {"config": config, "variables": dict(os.environ)}
    (notes / "launch.json").write_text(json.dumps(launch))
    shutil.copytree(config["model"]["name"], notes / f"{command}-model", dirs_exist_ok=True)
    straggler = [sys.executable, "-c", STRAGGLER, notes / "straggler", str("stubborn" in script)]
    subprocess.run(straggler, check=True)

    def act(moment):
        action = script.get(moment, {})
        for process, line in action.get("log", {}).items():
            append(out / f"logs/{process}.log", line)
        time.sleep(action.get("sleep", 0) + action.get("compile", 0))
        if "compile" in action:
            trace = Path(trainer["env_vars"]["TORCH_TRACE"], "dedicated_log_torch_trace_a.log")
            append(trace, compiled(action["compile"]))
        if "exit" in action:
            sys.exit(action["exit"])
        if "hang" in action:
            hang(out)
        return action

    def write_weights(step):
        shutil.copytree(script["weights"], weights := out / f"weights/step_{step}")
        if not trainer["ckpt"].get("weights", {}).get("save_adapter_separately"):
            shutil.rmtree(weights / "lora_adapters", ignore_errors=True)
        act("saving")
        (weights / "STABLE").touch()

    def save(step):
        if not trainer["ckpt"].get("weights_only"):
            states.save(step)
        weight_files.save(step, write_weights)

    act("start")
    states, weight_files = managers(out, act)
    if done:
        load_checkpoint(out, command, done)
    # Rollouts do not wait for the trainer.
    ready = [out / "logs/trainer.log", READY]
    (loading := threading.Timer(script.get("trainer_loads", 0), append, ready)).start()
    batches = play(script, config, done) if command == "rl" else None
    for step in range(done + 1, config["max_steps"] + 1):
        row = {"step": step, "time": time.time()}
        saves = interval and step % interval == 0 and step < config["max_steps"]
        if batches:
            rewards = next(batches)
            if saves:
                append(out / f"run_default/checkpoints/step_{step}/orchestrator/progress.pt", "")
            append(out / "run_default/metrics.jsonl", row | {"inference/queue": 0})
            reward = [
                out / "run_default/metrics.jsonl",
                row | {REWARD: sum(rewards) / len(rewards), "progress/rollouts": len(rewards)},
            ]
            if step == config["max_steps"] and "last_reward_after" in script:
                threading.Timer(script["last_reward_after"], append, reward).start()
            else:
                append(*reward)
        loading.join()
        if "runs_ahead" in script and step < config["max_steps"]:
            batches = ahead(batches, script[f"step {step}"]["compile"] - 0.2)
        action = act(f"step {step}")
        if batches:
            broadcast, source = out / f"run_default/broadcasts/step_{step}", Path(script["weights"])
            adapter = "lora" in trainer["model"] and (source / "lora_adapters").exists()
            shutil.copytree(source / "lora_adapters" if adapter else source, broadcast)
            (broadcast / "STABLE").touch()
        if saves:
            save(step)
        finite = {} if "diverge" in action else {"optim/grad_norm": 0.3}
        append(out / "metrics.jsonl", row | {"perf/peak_memory": 9.0})
        append(out / "metrics.jsonl", row | {"optim/lr": 1e-6, **finite})
        skipped = {} if batches else {"loss/nan_count": action.get("nan_count", 0)}
        append(out / "metrics.jsonl", row | {"loss/mean": 1 / step, **skipped})
    save(config["max_steps"])
    act("end")


if __name__ == "__main__":
    main()
