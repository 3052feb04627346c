"""The eval asks with the very tokens that the built-in engine trains on."""

import pytest
from renderers import Qwen3RendererConfig, create_renderer

from tests.support.scenes import RESULT, Scene, call
from tests.support.tiny_qwen import save_qwen
from trainsmith import ToolSpec
from trainsmith.models.loading import load_chat, load_tokenizer

FIND = ToolSpec("find", "Find a book.", {"title": str, "year": int})
SOURCE = f'''
def find(title: str, year: int) -> str:
    """Find a book."""
    return {RESULT!r}
'''
CALL = call("find", {"title": "Zoë", "year": 3})


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_qwen(tmp_path_factory.mktemp("qwen"))


def test_the_eval_shows_the_tools_that_training_showed(qwen, engine, tmp_path):
    scene = Scene(qwen, [FIND], SOURCE, [f"{CALL}<|im_end|>", "62<|im_end|>"])
    trained = scene.in_training(engine, tmp_path / "weights")
    assert len(trained) == 2
    scene.assert_same(scene.in_the_eval(), trained)


def test_a_reply_stops_where_it_does_under_prime_rl(qwen):
    renderer = create_renderer(load_tokenizer(qwen), Qwen3RendererConfig(enable_thinking=False))
    assert load_chat(qwen).stop_tokens == set(renderer.get_stop_token_ids())


def test_earlier_turns_in_a_prompt_look_as_they_did_when_they_were_sampled(qwen):
    chat, asked = load_chat(qwen), {"role": "user", "content": "Well?"}
    reply = load_tokenizer(qwen).encode("Yes.<|im_end|>")
    appended = chat.prompt([asked], []) + reply + chat.continuation(reply, [asked])
    assert chat.prompt([asked, {"role": "assistant", "content": "Yes."}, asked], []) == appended
