"""Both engines, supervised rows, the eval and the exported folder give the same tokens."""

import json
from dataclasses import replace
from enum import Enum
from types import SimpleNamespace
from typing import Literal, NotRequired, TypedDict

import pytest
from safetensors.torch import save_model
from transformers import AutoTokenizer

from tests.support.prime_rl import install_rl, pod_renderers, script_rl
from tests.support.scenes import QUESTION, RESULT, Scene, call
from tests.support.tiny_qwen import save_qwen
from trainsmith import Item, ToolSpec, check_job
from trainsmith.config import ComputeConfig
from trainsmith.engine import TrainRequest
from trainsmith.engine.factory import make_engine
from trainsmith.episode import eval_sets
from trainsmith.episode.fixed_jobs import _SOUND_ON_DATA, _environment
from trainsmith.errors import never_interrupt
from trainsmith.jobs.sft_data import ChatRow, as_trajectory
from trainsmith.jobs.task_files import with_task_files
from trainsmith.models.loading import load_chat, load_model, load_tokenizer
from trainsmith.results.export.model_folder import TrainedModel, write_folder
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import make_task

END = "<|im_end|>"


class Pace(Enum):
    SLOW = "slow"
    FAST = "fast"


class Stop(TypedDict):
    city: str
    nights: NotRequired[int]


TRIP = {
    "title": str,
    "pace": Pace,
    "stops": list[Stop],
    "by": Literal["rail"],
    "note": str | None,
    "seat": Literal[1, 2, None],
    "home": Stop | None,
    "bags": int | None,
}
TOOLS = [ToolSpec("plan", "Plan a trip.", TRIP), ToolSpec("now", "Tell the time.", {})]
SOURCE = f'''
from enum import Enum
from typing import Literal
from typing_extensions import NotRequired, TypedDict

class Pace(Enum):
    """How fast."""
    SLOW = "slow"
    FAST = "fast"

class Stop(TypedDict):
    city: str
    nights: NotRequired[int]

def plan(
    title: str, pace: Pace, stops: list[Stop], by: Literal["rail"],
    note: str | None, seat: Literal[1, 2, None] = None, home: Stop | None = None, bags: int = 1,
):
    """Plan a trip."""
    return {RESULT!r}

def now():
    """Tell the time."""
    return {RESULT!r}
'''
PLAN = {"title": "Zoë", "pace": "slow", "stops": [{"city": "Köln"}], "by": "rail"}
REPLIES = [
    call("plan", PLAN) + END,
    f"Twice.\n{call('now', {})}\n{call('now', {})}{END}",
    f"62{END}",
]


def history(encode=lambda arguments: arguments):
    """The conversation of REPLIES, as OpenAI's clients keep it."""
    plan, now = (
        {"id": "1", "type": "function", "function": {"name": name, "arguments": encode(given)}}
        for name, given in (("plan", PLAN), ("now", {}))
    )
    result = {"role": "tool", "tool_call_id": "1", "content": RESULT}
    return [
        {"role": "user", "content": QUESTION},
        *({"role": "assistant", "content": None, "tool_calls": [plan]}, result),
        *({"role": "assistant", "content": "Twice.", "tool_calls": [now, now]}, result, result),
        {"role": "assistant", "content": "62"},
    ]


def wrapped(tools):
    """In another order, and with a key that OpenAI's clients add."""
    return [{"function": {"strict": True} | dict(reversed(tool.items()))} for tool in tools]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(save_qwen(tmp_path_factory.mktemp("qwen")), TOOLS, SOURCE, REPLIES)


@pytest.fixture
def served(scene, tmp_path):
    """Writes a task's folder, and gives its listed tools and its way to make a prompt."""

    def served(task):
        save_model(load_model(scene.model), weights := str(tmp_path / "trained"))
        model = TrainedModel(scene.model, weights, {}, task, scene.config.eval, "", [], {})
        write_folder(model, folder := tmp_path / "out")
        render = AutoTokenizer.from_pretrained(folder).apply_chat_template
        stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        assert set(stops) == load_chat(scene.model).stop_tokens
        return json.loads((folder / "scores.json").read_text())["tools"], (
            lambda *given: render(*given, add_generation_prompt=True)["input_ids"]
        )

    return served


@pytest.fixture
def under_prime_rl(sandbox, tmp_path, monkeypatch):
    """The prompts that reach vLLM through the shim, verifiers' bridge and the pod's renderer."""

    def under_prime_rl(scene, files):
        for name, value in install_rl(tmp_path).items():
            monkeypatch.setenv(name, value)
        script = {"tokenizer": scene.model, "weights": scene.model, "renderers": pod_renderers()}
        script_rl(tmp_path, replies=scene.replies, seed=0, **script)
        engine = make_engine(sandbox, ComputeConfig(engine="prime-rl", pods=1))
        request = TrainRequest.of(scene.config, files, 0)
        training = engine.train(request, tmp_path / "weights", lambda _: None, never_interrupt)
        assert training.fault is None
        asked = list(map(json.loads, (tmp_path / "asked.jsonl").read_text().splitlines()))
        assert set(asked[0]["sampling_params"]["stop_token_ids"]) == (
            load_chat(scene.model).stop_tokens
        )
        return sorted(map(list, {tuple(each["token_ids"]) for each in asked}), key=len)

    return under_prime_rl


def test_the_built_in_engine_shows_every_kind_of_parameter_as_the_eval_does(
    scene, engine, tmp_path
):
    trained = scene.in_training(engine, tmp_path / "weights")
    assert len(trained) == 3
    scene.assert_same(trained, scene.in_the_eval())


def test_prime_rl_gives_the_tokens_of_the_eval_and_refuses_the_same_calls(scene, under_prime_rl):
    # The renderer would run the last call, whose arguments are a JSON string.
    replies = [REPLIES[0].replace(END, "<|endoftext|>"), REPLIES[1], call("now", "{}") + END]
    scene = replace(scene, replies=[*replies, f"62{END}"])
    expected = scene.in_the_eval()
    assert len(expected) == 3
    scene.assert_same(under_prime_rl(scene, scene.files), expected)


def test_the_sound_job_shows_any_tool_as_the_eval_does(scene, engine, sandbox, tmp_path):
    tools = [replace(TOOLS[0], description="Plan.\n\nArgs:\n    title: Its name. "), TOOLS[1]]
    scene = replace(scene, tools=tools)
    stops = {"stops": [{"city": "Köln", "nights": None}]}
    calls = [["plan", PLAN | stops, RESULT], *[["now", {}, RESULT]] * 2]
    files = scene.files | {
        "environment.py": _environment(SimpleNamespace(tools=tools, max_calls=3), 4),
        "rows-0.jsonl": json.dumps([QUESTION, "62", calls]),
    }
    assert check_job(files, scene.config, sandbox=sandbox).lines() == []
    scene.assert_same(scene.in_training(engine, tmp_path / "weights", files), scene.in_the_eval())


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_a_supervised_row_has_the_tokens_of_the_eval(scene, encode):
    tools = wrapped(tool.schema() for tool in TOOLS)
    row = ChatRow.model_validate({"messages": history(encode), "tools": tools})
    whole = scene.in_the_eval()[-1] + load_tokenizer(scene.model).encode(REPLIES[-1])
    scene.assert_same([as_trajectory(row, load_chat(scene.model)).tokens], [whole])


@pytest.mark.parametrize("encode", [dict, lambda given: json.dumps(given, ensure_ascii=False)])
def test_the_folder_gives_the_tokens_of_the_eval(scene, served, encode):
    listed, prompt = served(SimpleNamespace(tools=TOOLS))
    for tools in (listed, wrapped(listed)):
        found = [prompt(history(encode)[:end], tools) for end in (1, 3, 6)]
        scene.assert_same(found, scene.in_the_eval())


def test_a_data_row_with_a_history_has_one_prompt_everywhere(
    scene, served, under_prime_rl, engine, home, tmp_path
):
    parameters = {"properties": {"title": {"title": "T", "type": "string"}}, "type": "object"}
    tools = wrapped([{"name": "plan", "parameters": parameters}, {"name": "now"}])
    answer = {"role": "assistant", "content": "Yes."}
    chats = [[*history(json.dumps), {"role": "user", "content": f"Is it {n}?"}] for n in range(30)]
    lines = (json.dumps({"messages": [*chat, answer], "tools": tools}) for chat in chats)
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    (family := tmp_path / "trips.toml").write_text('description = "Say."\nquestions = "rows.jsonl"')
    task, scene = make_task(pin(str(family)), 0, "small"), replace(scene, replies=[f"Yes.{END}"])
    (expected,) = scene.in_the_eval(item := task.splits.train[0])

    sent = [*history(), {"role": "user", "content": item.question}]
    scene.assert_same([served(task)[1](sent, tools)], [expected])

    job = scene.files | {"environment.py": _SOUND_ON_DATA.format(names="")}
    files = with_task_files(job, task, scene.config.job)
    files["task/train.jsonl"] = line = files["task/train.jsonl"].partition("\n")[0]
    row = as_trajectory(ChatRow.model_validate_json(line), load_chat(scene.model))
    scene.assert_same([row.tokens[: len(expected)]], [expected])
    scene.assert_same(scene.in_training(engine, tmp_path / "weights", files), [expected])
    scene.assert_same(under_prime_rl(scene, files), [expected])


def test_a_tool_that_holds_itself_still_loads(scene, sandbox):
    source = SOURCE.replace("    city: str\n", '    city: str\n    then: "list[Stop]"\n')
    assert check_job(replace(scene, source=source).files, scene.config, sandbox=sandbox).valid


def test_a_baseline_is_measured_again_when_prompts_change(scene, home, monkeypatch):
    def key(order=list):
        eval_set = eval_sets.EvalSet(scene.config, "calc_chain", 0)
        eval_set.items = [Item(QUESTION, "62")]
        tool = ToolSpec("f", "", dict.fromkeys(order("ab"), int | None))
        eval_set.task = SimpleNamespace(tools=[tool])
        return eval_set.baseline(home.store, scene.model).key

    keys = {key(), key(), key(reversed)}
    monkeypatch.setattr(eval_sets, "CHAT_VERSION", 0)
    assert len(keys | {key()}) == 3
