"""Adds a folder of what this release stores, which every later one must open. Never edit one.

TRAINSMITH_RECORD=$PWD/histories make test
python -m tests.stored.record histories tests/stored/NAME
"""

import base64
import gzip
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.command import trainsmith
from workers.workflow_setup import WORKFLOWS

SETTINGS = ("tasks.per_step=1", "tasks.group_size=4", "eval.items=30", "agent.lora_rank=2")
SETTINGS += ("held_out.every=1", "held_out.episodes=1", "tasks.variants=1")
READERS = {
    "status": ["status", "nano"],
    "episodes": ["episodes", "nano"],
    "held out": ["episodes", "nano", "--held-out"],
    "checkpoints": ["checkpoints", "nano"],
}
_OF_THIS_MACHINE = {"identity", "stackTrace", "workerVersion", "binaryChecksum"}


def record_run(folder):
    with tempfile.TemporaryDirectory() as name:
        home, settings = Path(name).resolve(), (f"--set={each}" for each in SETTINGS)
        trainsmith(home, "run", "--seed=1", "--steps=1", *settings).check_returncode()
        shutil.make_archive(folder / "run", "zip", home, "store")
        said = {key: trainsmith(home, *words, "--json").stdout for key, words in READERS.items()}
    expected = {
        key: list(map(json.loads, text.replace(str(home), "HOME").splitlines()))
        for key, text in said.items()
    }
    (folder / "run.json").write_text(json.dumps(expected, indent=1) + "\n")


def features(entry):
    """What a history shows of its workflow's code: each kind of event, and what it names."""
    events = entry["history"]["events"]
    kind = events[0]["workflowExecutionStartedEventAttributes"]["workflowType"]["name"]
    found = set()
    for event in events:
        (details,) = (value for key, value in event.items() if key.endswith("EventAttributes"))
        failure = re.findall(r'"type": "(\w+)"', json.dumps(details.get("failure")))
        names = details.get("activityType", {}).get("name"), details.get("signalName")
        found.add((kind, event["eventType"], *names, *failure))
    return found


def is_genuine(entry):
    """Tests also bring their own workflows, leave one unworked, and cut a pool's runs short."""
    events = {(kind, event.removeprefix("EVENT_TYPE_")) for kind, event, *_ in features(entry)}
    worked = any((each.__name__, "WORKFLOW_TASK_COMPLETED") in events for each in WORKFLOWS)
    return worked and ("PodPool", "WORKFLOW_EXECUTION_CONTINUED_AS_NEW") not in events


def anonymous(value, key=""):
    if isinstance(value, list):
        return [anonymous(each) for each in value]
    if isinstance(value, dict):
        if value.get("kind") == "TASK_QUEUE_KIND_STICKY":
            value = value | {"name": "sticky"}
        return {k: anonymous(v, k) for k, v in value.items() if k not in _OF_THIS_MACHINE}
    if key == "data":
        return base64.b64encode(anonymous(base64.b64decode(value).decode()).encode()).decode()
    return re.sub(r"(?<![\w/:.])(/[\w.-]+){2,}", "PATH", value) if isinstance(value, str) else value


def record_histories(source, folder):
    """The shortest that between them have every feature."""
    entries = [json.loads(path.read_text()) for path in source.glob("*.json")]
    chosen, seen = [], set()
    for entry in sorted(
        filter(is_genuine, entries), key=lambda each: len(each["history"]["events"])
    ):
        if not (own := features(entry)) <= seen:
            chosen.append(json.dumps(anonymous(entry)))
            seen |= own
    (folder / "histories.jsonl.gz").write_bytes(gzip.compress("\n".join(chosen).encode(), mtime=0))


if __name__ == "__main__":
    histories, target = map(Path, sys.argv[1:])
    target.mkdir()
    record_histories(histories, target)
    record_run(target)
