"""`trainsmith up`, driven by Temporal's own command line."""

import json
import re
import shlex
import signal
import subprocess

import pytest

from benchmarks.command import environment, started, trainsmith
from trainsmith import RunConfig, open_run
from workers.binary import temporal_binary

TINY = {"steps": 1, "seed": 1, "tasks": {"per_step": 1, "group_size": 2}, "eval": {"items": 10}}


class Up:
    def __init__(self, home, command):
        self.home, self.command = home, command
        self.start_line = shlex.split(re.search(r"Start a run with:\n(.*)", command.output)[1])

    def start(self, *arguments):
        """The very line that `up` printed."""
        return self._json(*self.start_line, *arguments)["workflowId"]

    def temporal(self, verb, workflow_id):
        program, address = self.start_line[0], self.start_line[-1]
        return self._json(program, "workflow", verb, "-w", workflow_id, "--address", address)

    def _json(self, *command):
        done = subprocess.run(
            [*command, "--output", "json"], env=environment(self.home), capture_output=True
        )
        return json.loads(done.stdout) if done.stdout.startswith(b"{") else done.stdout


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    home = tmp_path_factory.mktemp("a home with spaces")
    with started(home, "up") as command:
        command.wait_until(lambda: "Ctrl-C stops" in command.output)
        yield Up(home, command)
        command.process.send_signal(signal.SIGTERM)
        command.finish()


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ('{"steps": 0}', "steps: Input should be greater"),
        ('{"stpes": 3}', "stpes: no such setting. Did you mean steps?"),
        ('{"agent": {"lr": "fast"}}', "agent.lr: Input should be a valid number"),
        ('{"tasks": {"families": ["chess"]}}', "tasks.families: no task family named 'chess'"),
        ('{"name": "../up"}', "name: use up to 100 letters"),
        ('"nano"', "must be a JSON object"),
    ],
)
def test_bad_input_fails_the_workflow_and_names_the_field(up, given, named):
    workflow_id = up.start("--input", given)
    result = up.temporal("result", workflow_id)
    assert result["status"] == "FAILED"
    assert (
        named
        in result["closeEvent"]["workflowExecutionFailedEventAttributes"]["failure"]["message"]
    ), result
    assert trainsmith(up.home, "status", workflow_id).returncode == 2


def test_two_inputs_fail_the_workflow(up):
    assert up.temporal("result", up.start("--input={}", "--input={}"))["status"] == "FAILED"


def test_partial_input_runs_to_the_end(up):
    up.start("--workflow-id", "partial", "--input", json.dumps(TINY))
    result = up.temporal("result", "partial")
    run = open_run("partial", up.home)
    assert result["result"] == {
        "name": "partial",
        "steps_done": 1,
        "adapter": run.adapter,
        "state": "finished",
    }
    assert (run.state, len(run.episodes()), run.config.agent) == ("finished", 2, RunConfig().agent)


def test_the_bare_command_runs_the_default_preset_under_the_workflows_id(up, tmp_path):
    alias = re.search("alias temporal=.*", up.command.output)[0]
    script = f"shopt -s expand_aliases\n{alias}\ntemporal workflow start --type OuterLoop -o json"
    shell = environment(up.home) | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    name = json.loads(subprocess.check_output(["bash", "-c", script], env=shell))["workflowId"]
    assert not list(tmp_path.iterdir())
    up.command.wait_until(lambda: list(up.home.glob(f"store/runs/{name}/steps/*/*/result.json")))
    up.temporal("cancel", name)
    assert up.temporal("result", name)["status"] == "CANCELED"
    run = open_run(name, up.home)
    assert (run.state, run.config) == ("cancelled", RunConfig(name=name, seed=run.config.seed))


@pytest.mark.slow
def test_temporal_address_names_the_server_to_use(server, tmp_path):
    settings = ("tasks.per_step=1", "tasks.group_size=2", "eval.items=10", "steps=1")
    arguments = [f"--set={setting}" for setting in settings]
    with started(tmp_path, "run", *arguments, TEMPORAL_ADDRESS=server.address) as command:
        command.finish()
    assert open_run("nano", tmp_path).state == "finished"
    assert not list(tmp_path.rglob("*.db"))
    described = [
        temporal_binary(),
        "workflow",
        "describe",
        "-w=nano",
        f"--address={server.address}",
    ]
    assert b"COMPLETED" in subprocess.check_output(described)
