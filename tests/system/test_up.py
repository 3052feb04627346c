"""`trainsmith up`, driven by Temporal's own command line."""

import json
import re
import shlex
import signal
import subprocess
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

from tests.support.command import environment, started, trainsmith
from tests.support.fake_endpoint import KEY, FakeEndpoint, calling
from tests.support.loopback import serving
from trainsmith import RunConfig, open_run
from workers.binary import temporal_binary

TINY = {"steps": 1, "seed": 1, "tasks": {"per_step": 1, "group_size": 2}, "eval": {"items": 10}}
ENDPOINT = {
    "agent": {"policy": "openai", "train": False, "max_turns": 1},
    "endpoint": {"url": "http://127.0.0.1:9/v1", "key_variable": "WANDB_API_KEY"},
    "retry": {"patience_seconds": 1},
}
RENTING = {"compute": {"provider": "runpod"}, "job": {"max_seconds": 9}, "budget": {"usd": 900}}
RENTING |= {"retry": {"patience_seconds": 1}}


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
    with started(home, "up", OPENAI_API_KEY=KEY) as command:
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
        (json.dumps(ENDPOINT), "endpoint.url: a workflow's input cannot choose this"),
        ('{"sandbox": {"without": ["uid"]}}', "sandbox.without: a workflow's input cannot"),
        ('{"agent": {"model": "/private"}}', "agent.model: a workflow's input cannot"),
        (json.dumps(RENTING), "the operator has allowed workflows' input $0.00"),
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


def test_a_paid_run_starts_once_it_is_allowed_and_a_failed_first_turn_is_retried(up):
    def said(*words):
        done = trainsmith(up.home, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    answers = [(400, "the prompt was flagged")]
    fake = FakeEndpoint(lambda _: answers.pop() if answers else calling(("list_files", {})))
    with serving(fake.app) as url:
        settings = ("agent.policy=openai", "agent.train=false", f"endpoint.url={url}/v1")
        settings += ("endpoint.prefill_price=100", "endpoint.sample_price=100", "agent.max_turns=1")
        said("allow", "--cap=8", *(f"--set={each}" for each in settings))
        up.start("--workflow-id=paid", "--input", json.dumps(TINY | {"budget": {"usd": 5}}))
        assert up.temporal("result", "paid")["result"]["state"] == "finished"
        assert "caps of $3.00 in all" in said("allow")
        said("allow", "--revoke")
        (failed,) = [r.id for r in open_run("paid", up.home).episodes() if r.reward is None]
        assert "no_submission" in said("retry", "paid", failed, "--no-workers")
    status = json.loads(said("status", "paid", "--json"))
    assert status["spent_usd"] == pytest.approx(2 * 230 * 100 / 1e6)


@workflow.defn(sandboxed=False)
class Caller:
    """Has the product's own workers run one activity, as any local user can."""

    @workflow.run
    async def run(self, name: str, queue: str, argument: dict) -> None:
        await workflow.execute_activity(
            name,
            argument,
            task_queue=queue,
            start_to_close_timeout=timedelta(seconds=60),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


async def test_an_activitys_argument_names_no_file_and_no_extra_work(up, tmp_path):
    (family := tmp_path / "family.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (kept := up.home / "kept").mkdir()
    up.start("--workflow-id=held", "--input", json.dumps(TINY | {"steps": 99}))
    up.command.wait_until(lambda: list(up.home.glob("store/runs/held/steps/*/*/briefing.json")))
    run, lease = open_run("held", up.home), {"pod": "pod-a", "number": 1}
    baseline = {"run": run.ref, "model": "nano-small", "family": "ledger", "variant": 0}
    calls = [
        ("score_baseline", "eval", {"baseline": baseline | change, "lease": lease}, "no such base")
        for change in ({"family": str(family)}, {"model": str(tmp_path)})
    ]
    calls += [
        ("delete_pod", "pool", {"name": "../kept", "compute": {}}, "Failed decoding"),
        (
            "agent_turn",
            "agent",
            {"run": run.ref, "episode": "s000-g00-e09", "turn": 0},
            "no episode",
        ),
        ("agent_turn", "agent", {"run": run.ref, "episode": "s000-g00-e00", "turn": 99}, "no turn"),
    ]
    client = await Client.connect(up.start_line[-1])
    async with Worker(client, task_queue="mine", workflows=[Caller]):
        for *arguments, refusal in calls:
            with pytest.raises(WorkflowFailureError) as failure:
                await client.execute_workflow(Caller.run, args=arguments, id="c", task_queue="mine")
            assert (kept.exists(), (tmp_path / "ran").exists()) == (True, False)
            assert refusal in failure.value.cause.cause.message
    assert trainsmith(up.home, "delete", "held").returncode == 0
    assert not list(up.home.glob("store/runs/held/**/*.json"))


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
