import json
import re
import time

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Chat
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from activities.policies import Policies
from tests.support import provider_errors as errors
from tests.support.fake_endpoint import KEY, FakeEndpoint, calling
from tests.support.loopback import serving
from tests.support.sdk_types import conforms
from tests.support.steps import give_baselines
from trainsmith import UsageError, load_config
from trainsmith.episode.agent.turns import take_turn
from trainsmith.episode.grade import grade
from trainsmith.errors import ProviderDown, ProviderFailed, RequestRefused, never_interrupt
from trainsmith.loop.authority import open_from_input
from trainsmith.loop.setup import create_or_resume
from trainsmith.policy.factory import open_policy
from trainsmith.runs.records import RunStatus, Tokens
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
            # An empty script is a 500, which would be waited out for hours.
            "retry": {"patience_seconds": 10},
        }
        fake.policies = Policies()

        def resume(changes):
            fake.run = create_or_resume(home.store, changes, "a")
            fake.episode = fake.run.step(0)[0]

        def mend(changes):
            fake.run.status.write(RunStatus(state="failed"))
            resume(changes)

        def turn(number):
            agent = fake.policies.agent_of(fake.run)
            return take_turn(fake.run, fake.episode, number, agent, never_interrupt)

        resume(settings)
        give_baselines(fake.run, fake.episode)
        fake.turn, fake.mend = turn, mend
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
        (429, "slow", {"Retry-After": "2"}),
        (400, "unknown: seed"),
        LIST,
    ]
    began = time.monotonic()
    assert endpoint.turn(0) == "continued"
    assert time.monotonic() - began >= 2
    assert {"max_tokens", "seed", "max_completion_tokens"} & set(endpoint.requests[-1]) == {
        "max_completion_tokens"
    }


def test_a_full_context_ends_an_episode_but_never_before_its_first_turn(endpoint):
    full = 400, "This model's maximum context length is 8 tokens"
    endpoint.answer, endpoint.count = lambda _: full, lambda _: 900
    with pytest.raises(ProviderDown, match=r"agent\.max_context_tokens.*maximum context"):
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
    endpoint.policies = Policies()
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
        "extra_fields=api_key=secret",
        "extra_fields=reasoning_effort=sk-secret",
        "extra_fields=secret",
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


ROOMY = {"agent.max_context_tokens": 9000}


def thought(name):
    summary = [{"type": "summary_text", "text": f"Hm, {name}."}]
    return {"type": "reasoning", "id": name, "summary": summary, "encrypted_content": name * 9}


def called(name, arguments="{}"):
    call = {"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}"}
    return call | {"name": name, "arguments": arguments, "status": "completed"}


def test_reasoning_is_carried_from_turn_to_turn_by_our_store_alone(endpoint):
    extra = ["reasoning_effort=low", "reasoning.summary=auto", "parallel_tool_calls=true"]
    endpoint.mend(ROOMY | {"endpoint.api": "responses", "endpoint.extra_fields": extra})
    text = [{"type": "output_text", "text": "First a look.", "annotations": []}]
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    said |= {"phase": "commentary", "content": text}
    first = [thought("a"), said, called("list_files"), thought("b"), called("read_file", "{oops")]
    endpoint.script = [errors.NO_TEMPERATURE, first, [thought("c")], [called("list_files")], LIST]
    assert [endpoint.turn(number) for number in range(3)] == ["continued"] * 3
    last = endpoint.requests[-1]
    assert last["input"][2:7] == [*first[:4], called("read_file")]
    assert [item.get("type") for item in last["input"][7:]] == [*["function_call_output"] * 2, None]
    assert "cut off" in last["input"][-1]["content"]
    assert (last["store"], last["reasoning"]) == (False, {"effort": "low", "summary": "auto"})
    assert all(conforms(each, ResponseCreateParamsNonStreaming) for each in endpoint.requests)
    assert not conforms(last | {"seed": 1}, ResponseCreateParamsNonStreaming)
    turn = endpoint.episode.turn(0)
    message = turn.sampled.read().message
    assert (message["content"], len(message["tool_calls"])) == ("First a look.", 2)
    assert "Hm, a.\nHm, b." in turn.applied.read().text
    assert turn.sampled.read().usage == Tokens(prefill=220, cached=100, sampled=10)
    endpoint.mend({"endpoint.api": "chat"})
    endpoint.turn(3)
    assert conforms({k: v for k, v in endpoint.requests[-1].items() if k != "reasoning"}, Chat)


def test_a_model_that_needs_the_responses_api_says_so_and_goes_on_with_it(endpoint):
    endpoint.mend(ROOMY)
    plain = errors.openai(400, "Encrypted content is not supported with this model.")
    endpoint.script = [LIST, errors.NEEDS_RESPONSES, plain, [called("list_files")]]
    endpoint.turn(0)
    with pytest.raises(ProviderDown, match=r'needs endpoint\.api = "responses"'):
        endpoint.turn(1)
    endpoint.mend({"endpoint.api": "responses"})
    assert endpoint.turn(1) == "continued"
    assert endpoint.requests[-1]["input"][2]["call_id"] == "id0"
    assert conforms(endpoint.requests[-1], ResponseCreateParamsNonStreaming)


def test_a_refused_setting_is_named_and_can_be_mended_until_a_turn_is_played(endpoint):
    def answer(request):
        if "temperature" in request:
            return errors.NO_TEMPERATURE
        return errors.openai(400, "Bad", param="top_k") if "top_k" in request else LIST

    endpoint.answer = answer
    endpoint.mend({"agent.temperature": 0.5, "endpoint.extra_fields": ["top_k=5"]})
    with pytest.raises(ProviderDown, match=r"set agent\.temperature = 1"):
        endpoint.turn(0)
    endpoint.mend({"agent.temperature": 1})
    with pytest.raises(ProviderDown, match=r"change endpoint\.extra_fields"):
        endpoint.turn(0)
    endpoint.mend({"endpoint.extra_fields": ["top_p=0.9"]})
    endpoint.turn(0)
    asked = len(endpoint.requests)
    endpoint.turn(1)
    assert (len(endpoint.requests) - asked, endpoint.requests[-1]["top_p"]) == (1, 0.9)
    assert all(conforms(request, Chat) for request in endpoint.requests[-3:])
    with pytest.raises(UsageError, match=r"agent\.model is 'big'"):
        endpoint.mend({"agent.model": "bigger"})


def test_no_extra_field_can_raise_the_cost_or_come_from_a_workflow(endpoint, home):
    for field in (
        *("n=2", "max_tokens=9", "n_predict=9", "stream=true", "service_tier=priority"),
        *("model=other", "tools=none", "reasoning.mode=pro", 'top_p={"n": 2}'),
    ):
        with pytest.raises(UsageError, match=r"^endpoint\.extra_fields"):
            load_config(overrides=[f"endpoint.extra_fields={json.dumps([field])}"])
    for setting in ({"extra_fields": ["top_k=5"]}, {"api": "responses"}):
        with pytest.raises(UsageError, match="input cannot choose"):
            open_from_input(home.store, {"endpoint": setting}, "a")


def test_a_refusal_that_every_episode_would_meet_stops_the_run_at_once(endpoint):
    too_large = "Request too large for big on tokens per min (TPM): Limit 30000, Requested 40000."
    endpoint.script = [errors.openai(400, "Something new"), LIST]
    with pytest.raises(ProviderDown, match="refuses the run's requests"):
        endpoint.turn(0)
    endpoint.turn(0)
    for error, words in (
        *((error, "out of credit") for error in errors.NO_CREDIT),
        *((error, "no quota left") for error in errors.NO_QUOTA),
        (errors.openai(429, too_large, "rate_limit_exceeded"), "whole minute"),
        ((429, "slow", {"Retry-After": "80000"}), "wait of 80,000 s"),
        (errors.gemini(400, "API key not valid."), "refused the key"),
        (errors.llama_cpp(500, "server_error", "tools param requires --jinja flag"), "no tool"),
        (errors.openai(400, "Unknown parameter: 'x'."), "refuses the run's requests"),
    ):
        endpoint.script = [error]
        with pytest.raises(ProviderDown, match=words):
            endpoint.turn(1)
    endpoint.script = [LIST]
    assert endpoint.turn(1) == "continued"


def test_a_rate_limit_is_waited_out(endpoint, monkeypatch):
    monkeypatch.setattr("trainsmith.policy.retry._pause", lambda _: 0)
    endpoint.script = [*errors.PASSING, LIST]
    assert (endpoint.turn(0), endpoint.script) == ("continued", [])


def test_a_fault_of_one_conversation_stops_no_other(endpoint):
    flagged = errors.openrouter(403, "Your input was flagged", flagged_input="credit balance")
    unparsed = errors.openai(500, "error parsing tool call: raw='{seed'", kind="api_error")
    failed = 200, {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}
    endpoint.script = [flagged, failed, unparsed, errors.openai(400, "Something new")]
    for kind in (RequestRefused, ProviderFailed):
        with pytest.raises(kind):
            endpoint.turn(0)
    endpoint.turn(0)
    with pytest.raises(RequestRefused, match="Something new"):
        endpoint.turn(1)
    assert "did not parse" in endpoint.requests[-1]["messages"][-1]["content"]


def test_a_server_with_less_context_than_the_run_stops_the_run(endpoint):
    endpoint.mend(ROOMY)
    endpoint.script = [LIST, LIST]
    endpoint.turn(0)
    endpoint.finish_reason = "length"
    with pytest.raises(ProviderDown, match="cut off a reply at 10 of the 640 tokens"):
        endpoint.turn(1)
    for error in errors.TOO_LONG:
        endpoint.answer = lambda _, error=error: error
        with pytest.raises(ProviderDown, match=r"less than the 9,000 tokens.*--ctx-size"):
            endpoint.turn(1)


def test_an_ollama_that_would_cut_a_prompt_plays_no_turn(endpoint):
    endpoint.answer = lambda _: LIST
    endpoint.mend(ROOMY)
    endpoint.be_ollama(4096)
    with pytest.raises(ProviderDown, match=r"Ollama has 4,096.*OLLAMA_CONTEXT_LENGTH"):
        endpoint.turn(0)
    assert endpoint.episode.turn(0).sampled.find() is None
    endpoint.be_ollama(9000)
    assert endpoint.turn(0) == "continued"


def test_a_cut_prompt_shows_in_the_count_of_a_server_that_gives_no_size(endpoint):
    endpoint.mend(ROOMY)
    endpoint.be_ollama(1000, lists_models=False)
    spaces, words = ({"path": "a", "content": text} for text in ("=\n\n" * 2000, "word " * 1000))
    endpoint.script = [calling(("write_file", spaces)), calling(("write_file", words)), LIST]
    assert [endpoint.turn(0), endpoint.turn(1)] == ["continued"] * 2
    with pytest.raises(ProviderDown, match=r"cut a prompt of 1,\d+ words"):
        endpoint.turn(2)


@pytest.mark.parametrize(
    ("context", "lists_models", "found"),
    [
        (4096, True, "FAILED  endpoint: .* Ollama has 4,096"),
        (4096, False, "FAILED  endpoint: .* cut a prompt"),
        (9000, True, "ok      endpoint: .* context of 9,000"),
        (9500, False, r"ok      endpoint: .* read a prompt of [89],\d+ tokens"),
    ],
)
def test_the_doctor_finds_a_small_context(
    endpoint, capsys, monkeypatch, context, lists_models, found
):
    monkeypatch.setattr("trainsmith_cli.cloud.doctor_checks.base_models", lambda _: "")
    endpoint.answer = lambda _: LIST
    endpoint.be_ollama(context, lists_models)
    settings = (
        *("agent.policy=openai", "agent.model=big", "agent.train=false"),
        *("agent.max_context_tokens=9000", f"endpoint.url={endpoint.run.config.endpoint.url}"),
        "endpoint.key_variable=MY_API_KEY",
    )
    status = main(["doctor", "--live", *(f"--set={each}" for each in settings)])
    assert re.search(found, capsys.readouterr().out)
    assert status == found.startswith("FAILED")
