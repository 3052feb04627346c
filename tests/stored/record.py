"""Records what this release stores, for tests/stored to check later code against.

The workflows' histories, each time that WORKFLOW_VERSION is raised:

    TRAINSMITH_RECORD=/tmp/histories make test
    python -m tests.stored.record histories /tmp/histories

A finished run, each time that FORMAT_VERSION is raised. Never edit one:

    python -m tests.stored.record run
"""

import asyncio
import base64
import gzip
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import UnsandboxedWorkflowRunner

from tests.stored.homes import HERE
from tests.support.command import trainsmith
from trainsmith.runs.messages import WORKFLOW_VERSION
from trainsmith.types import FORMAT_VERSION
from workers.upgrade import version_of
from workers.workflow_setup import WORKFLOWS, replayer

HISTORIES = HERE / "histories.jsonl.gz"
SETTINGS = ("tasks.per_step=1", "tasks.group_size=4", "eval.items=30", "agent.lora_rank=2")
SETTINGS += ("held_out.every=1", "held_out.episodes=1", "tasks.variants=1")
READERS = {
    "status": ["status", "nano"],
    "episodes": ["episodes", "nano"],
    "held out": ["episodes", "nano", "--held-out"],
    "checkpoints": ["checkpoints", "nano"],
}
_OF_THIS_MACHINE = {"identity", "stackTrace", "workerVersion", "binaryChecksum"}


def record_run(home, folder):
    """Runs `nano` in `home`, and keeps in `folder` what the commands say of it."""
    settings = (f"--set={each}" for each in SETTINGS)
    trainsmith(home, "run", "--seed=1", "--steps=1", *settings).check_returncode()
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


def is_ours(entry):
    """Tests also bring their own workflows, leave some unworked, and act as other releases."""
    events = {(kind, event.removeprefix("EVENT_TYPE_")) for kind, event, *_ in features(entry)}
    worked = any((each.__name__, "WORKFLOW_TASK_COMPLETED") in events for each in WORKFLOWS)
    return worked and version_of(history_of(entry)) == WORKFLOW_VERSION


async def replay_failure(entry):
    unsandboxed = replayer(workflow_runner=UnsandboxedWorkflowRunner())
    result = await unsandboxed.replay_workflow(history_of(entry), raise_on_replay_failure=False)
    return result.replay_failure


def history_of(entry):
    return WorkflowHistory.from_json(entry["id"], entry["history"])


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


async def record_histories(source):
    """The shortest that between them have every feature."""
    entries = [json.loads(path.read_text()) for path in source.glob("*.json")]
    chosen, seen = [], set()
    for entry in sorted(filter(is_ours, entries), key=lambda each: len(each["history"]["events"])):
        if (own := features(entry)) <= seen:
            continue
        # Some tests change a workflow's limits, such as when it continues as new.
        if failure := await replay_failure(entry := anonymous(entry)):
            print(f"Left out {entry['id']}, which does not replay: {failure!s:.200}")
            continue
        chosen.append(json.dumps(entry))
        seen |= own
    HISTORIES.write_bytes(gzip.compress("\n".join(chosen).encode(), mtime=0))
    print(f"Kept {len(chosen)} of {len(entries)} histories in {HISTORIES}")


def record_format():
    (folder := HERE / f"format-{FORMAT_VERSION}").mkdir()
    with tempfile.TemporaryDirectory() as name:
        record_run(home := Path(name).resolve(), folder)
        shutil.make_archive(folder / "run", "zip", home, "store")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["histories", source]:
            asyncio.run(record_histories(Path(source)))
        case ["run"]:
            record_format()
        case _:
            sys.exit(__doc__)
