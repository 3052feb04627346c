import pytest

from activities.policies import Policies
from tests.support.fake_endpoint import KEY, FakeEndpoint, calling
from tests.support.loopback import serving
from tests.support.steps import give_baselines
from trainsmith import UsageError, load_config
from trainsmith.episode.agent.turns import take_turn
from trainsmith.episode.grade import grade
from trainsmith.errors import ProviderDown, ProviderFailed, RequestRefused, never_interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.policy.factory import open_policy
from trainsmith.types import Problem, Verdict
from trainsmith_cli.main import main

LIST = calling(("list_files", ""))


@pytest.fixture
def endpoint(home, monkeypatch):
    """Says what is in `script`, in order."""
    monkeypatch.setenv("MY_API_KEY", KEY)
    fake = FakeEndpoint(lambda _: fake.script.pop(0))
    with serving(fake.app) as url:
        settings = {
            "agent": {
                "policy": "openai",
                "model": "big",
                "train": False,
                "max_context_tokens": 1100,
            },
            "endpoint": {"url": f"{url}/v1", "key_variable": "MY_API_KEY"},
        }
        fake.run = run = create_or_resume(home.store, settings, "a")
        fake.episode = episode = run.step(0)[0]
        give_baselines(run, episode)
        fake.turn = lambda n: take_turn(run, episode, n, Policies().agent_of(run), never_interrupt)
        yield fake


def test_an_endpoint_plays_an_episode_with_its_own_tool_calls(endpoint):
    content = '    {"a": 1}\r\n日本語 \n'
    endpoint.script = [
        calling(
            ("write_file", {"path": "a", "content": content}),
            ("read_file", "{oops"),
            reasoning="Hm.",
        ),
        {"role": "assistant", "content": None},
        calling(("read_file", {"path": "a"}), ("submit_job", {})),
        LIST,
    ]
    assert [endpoint.turn(number) for number in range(3)] == ["continued", "continued", "submitted"]
    endpoint.episode.turn(2).verdict.commit(Verdict(problems=[Problem(cause="x", message="Mend.")]))
    endpoint.turn(3)
    turns, last = endpoint.episode.turns(), endpoint.requests[-1]
    assert turns[-1].applied.files["a"] == content
    assert "Hm." in turns[0].applied.text
    told = [
        message["content"] for message in last["messages"][2:] if message["role"] != "assistant"
    ]
    assert [text[:9] for text in told] == [
        "Wrote a.",
        "Error: th",
        "No tool w",
        content[:9],
        "The job f",
    ]
    assert (last["model"], len(last["tools"]), last["messages"][2]["reasoning"]) == (
        "big",
        6,
        "Hm.",
    )
    assert endpoint.episode.usage().tokens.sampled == 40
    assert (endpoint.turn(4), len(endpoint.requests)) == ("out_of_context", 4)


def test_the_request_bends_to_what_the_server_takes_and_waits_out_its_trouble(endpoint):
    endpoint.script = [
        (400, "use max_completion_tokens"),
        (429, "slow"),
        (400, "unknown: seed"),
        LIST,
    ]
    assert endpoint.turn(0) == "continued"
    assert {"max_tokens", "seed", "max_completion_tokens"} & set(endpoint.requests[-1]) == {
        "max_completion_tokens"
    }


def test_a_full_context_ends_an_episode_but_never_before_its_first_turn(endpoint):
    full = 400, "This model's maximum context length is 8 tokens"
    endpoint.answer = lambda _: full
    with pytest.raises(RequestRefused, match="maximum context"):
        endpoint.turn(0)
    endpoint.answer = lambda request: LIST if request["max_tokens"] < 400 else full
    assert endpoint.turn(0) == "continued", "a shorter reply fits"
    endpoint.answer = lambda _: full
    assert endpoint.turn(1) == "out_of_context"


def test_an_error_in_the_guise_of_an_answer_is_not_a_turn(endpoint):
    endpoint.script, endpoint.finish_reason = [LIST], "error"
    with pytest.raises(ProviderFailed):
        endpoint.turn(0)


def test_a_bad_key_or_model_stops_the_run(endpoint, monkeypatch):
    endpoint.script = [(404, "no such model")]
    with pytest.raises(ProviderDown, match=r"agent\.model.*no such model"):
        endpoint.turn(0)
    monkeypatch.setenv("MY_API_KEY", "sk-wrong-0123456789")
    with pytest.raises(ProviderDown, match=r"refused the key in MY_API_KEY.*Bearer \[key\] is"):
        endpoint.turn(0)


def test_training_is_refused_with_the_reason(endpoint):
    reason = "cannot be trained: it returns text without the tokens and logprobs"
    with pytest.raises(UsageError, match=reason):
        load_config(overrides=["agent.policy=openai", "endpoint.url=http://127.0.0.1/v1"])
    with pytest.raises(UsageError, match=reason):
        open_policy(endpoint.run)


@pytest.mark.parametrize(
    "setting",
    [
        "url=https://me:secret@host/v1",
        "url=https://host/v1?key=secret",
        "key_variable=sk-secret",
        "key_variable=TINKER_API_KEY",
    ],
)
def test_no_setting_can_hold_a_key_or_send_anothers(setting):
    with pytest.raises(UsageError, match=r"^endpoint\.") as caught:
        load_config(overrides=[f"endpoint.{setting}"])
    assert "secret" not in str(caught.value)


def test_an_episode_whose_first_turn_failed_needs_no_checkpoint_to_be_retried(endpoint, capsys):
    endpoint.episode.result.commit(grade(endpoint.episode, infra_failure="refused"))
    assert main(["retry", "a", endpoint.episode.assignment.id, "--no-workers"]) == 2
    assert "there is no server to join" in capsys.readouterr().err
