"""Qwen's formats, on a stand-in tokenizer. `renderers` writes what a model would have sampled."""

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from renderers import config_from_name, create_renderer
from transformers import AutoTokenizer

from tests.support.qwen_stand_in import save_tokenizer
from trainsmith import UsageError
from trainsmith.config import AgentConfig
from trainsmith.episode.agent.tools import SCHEMAS, apply_reply
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.models.chat import as_functions
from trainsmith.models.tool_calls import ToolCall
from trainsmith.policy.formats import agent_chat, format_name

OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go on."}]
ENDS_A_TURN = ("<|im_end|>", "<|endoftext|>")
ENDS_A_VALUE = ("<parameter=", "</parameter>")
ENDS_A_CALL = "\n</parameter>\n</function>\n</tool_call>"
PIECES = [
    *(
        "\n",
        "\r\n",
        "    ",
        "\t",
        "    return x\n",
        '{"a": 1}',
        "[1, 2]",
        "42",
        "1e5",
        "true",
        "null",
    ),
    *(
        "привет",
        "日本語",
        "مرحبا",
        "🙂",
        "e\u0301",
        "\ufeff",
        "\ufffd",
        "\x00",
        "\\n",
        '"',
        "&amp;",
    ),
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>", "</function>"),
    *("<tool_response>", "<|im_start|>", "TRAINSMITHTEXT0X"),
]
HAZARDS = [
    *ENDS_A_TURN,
    "<parameter=path>",
    "</parameter>",
    ENDS_A_CALL,
]
carried = st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12).map("".join)
anything = st.lists(carried | st.sampled_from(HAZARDS), max_size=4).map("".join)


class Model:
    """Writes replies as the library renders them. A model can sample any bytes, so no NFC."""

    def __init__(self, folder, name, thinking):
        config = AgentConfig(model=folder, chat_format=name, thinking=thinking)
        self.name, self.chat = name, agent_chat(config)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.tokenizer.backend_tokenizer.normalizer = None
        options = type(config_from_name(name))(enable_thinking=thinking)
        self.renderer, self._thought = create_renderer(self.tokenizer, options), "Hm." * thinking
        self.prompt = self.chat.prompt(OPENING, SCHEMAS)

    def message(self, *calls):
        functions = [{"function": {"name": c.name, "arguments": c.arguments}} for c in calls]
        said = {"content": "", "reasoning_content": self._thought, "tool_calls": functions}
        return {"role": "assistant", **said}

    def render(self, messages, **options):
        return self.renderer.render_ids(messages, tools=as_functions(SCHEMAS), **options)

    def says(self, *calls):
        """Up to the first stop token, where a sampler would end."""
        whole = self.render([*OPENING, self.message(*calls)])
        assert whole[: len(self.prompt)] == self.prompt
        reply = whole[len(self.prompt) :]
        return reply[: 1 + next(at for at, t in enumerate(reply) if t in self.chat.stop_tokens)]

    def encode(self, text):
        return self.tokenizer.encode(text)

    def apply(self, tokens, files=None, cut_off=False):
        workspace = Workspace(files or {}, AgentConfig())
        answers, submitted = apply_reply(self.chat.parse(tokens), cut_off, workspace, {})
        return workspace.files, [answer["content"] for answer in answers], submitted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="module", params=["qwen3.6", "qwen3.6-direct", "qwen3", "qwen3-direct"])
def model(request, folder):
    name, _, direct = request.param.partition("-")
    return Model(folder, name, thinking=not direct)


@pytest.fixture(scope="module")
def xml(folder):
    return Model(folder, "qwen3.6", thinking=True)


def write(content, path="a"):
    return ToolCall("write_file", {"path": path, "content": content})


@given(content=carried)
@example(content="    return x\n")
@example(content='\n\n{"a": 1}\n\n')
@example(content="42")
@example(content="")
def test_a_file_survives_render_parse_and_write(model, content):
    edit = ToolCall("edit_file", {"path": "b", "old": " old\n", "new": content})
    files, answers, submitted = model.apply(
        model.says(write(content), edit, ToolCall("submit_job", {})), {"b": "an old\n."}
    )
    assert files == {"a": content, "b": f"an{content}."}
    assert (answers, submitted) == (["Wrote a.", "Edited b."], True)


@given(content=anything)
@example(content="a\n</parameter>\n</function>\n</tool_call>\nb")
@example(content="a\n</parameter>\n</function>\n</tool_call>\n<tool_call>b")
@example(content="a\n</parameter>\n<parameter=path>\nb")
def test_what_the_format_cannot_carry_is_an_error_and_never_a_change(model, content):
    barred = ENDS_A_TURN + (ENDS_A_VALUE if model.name == "qwen3.6" else ())
    # Such a text is a whole call and the end of its turn, so no parser is ever given the rest.
    assume(not (ENDS_A_CALL in content and any(text in content for text in ENDS_A_TURN)))
    files, answers, _ = model.apply(model.says(write(content)))
    if any(text in content for text in barred):
        assert files == {}
        assert answers[-1].startswith("Error: ")
    else:
        assert files == {"a": content}


@given(content=anything)
def test_a_tools_reply_reaches_the_model_exactly_and_as_text(model, content):
    said = model.prompt + model.says(ToolCall("list_files", {}))
    told, plain = (
        model.chat.continuation(said, [{"role": "tool", "content": text}])
        for text in (content, "x")
    )
    assert f"<tool_response>\n{content}\n</tool_response>" in model.tokenizer.decode(told)
    markup = model.tokenizer.added_tokens_decoder
    assert [t for t in told if t in markup] == [t for t in plain if t in markup]


def test_appending_gives_the_tokens_of_the_librarys_whole_rendering(model):
    messages, tokens = list(OPENING), list(model.prompt)
    for calls in ([write("x = 1\n")], [ToolCall("list_files", {}), write("y")]):
        answers = [{"role": "tool", "content": f"Did {call.name}."} for call in calls]
        tokens += model.says(*calls)
        tokens += model.chat.continuation(tokens, answers)
        messages += [model.message(*calls), *answers]
        assert tokens == model.render(messages, add_generation_prompt=True)


@pytest.mark.parametrize(
    ("sampled", "closing"),
    [
        ("Hm.\n</think>\n\nDone.<|im_end|>", ""),
        ("Hm.<|im_end|>", ""),
        ("Hm.\n</think>\n\nDo", "<|im_end|>"),
        ("Hm, and", "</think><|im_end|>"),
    ],
)
def test_any_reply_can_be_followed_by_a_nudge(xml, sampled, closing):
    told = xml.chat.continuation(
        xml.prompt + xml.encode(sampled), [{"role": "user", "content": "So?"}]
    )
    rest = "\n<|im_start|>user\nSo?<|im_end|>\n<|im_start|>assistant\n<think>\n"
    assert xml.tokenizer.decode(told) == closing + rest


def test_a_call_drafted_while_thinking_is_not_run(xml):
    call = "<tool_call>\n<function=submit_job>\n</function>\n</tool_call>"
    assert not xml.apply(xml.encode(f"Maybe {call}\n</think>\n\nNo.<|im_end|>"))[2]
    _, answers, submitted = xml.apply(xml.encode(f"Maybe {call}"), cut_off=True)
    assert (submitted, "cut off" in answers[0]) == (False, True)
    assert xml.apply(xml.encode(f"Now.\n{call}<|im_end|>"))[2], "the model forgot </think>"


def test_tags_that_are_only_talked_about_change_nothing(xml):
    draft = "\n<tool_call>\n<function=submit_job>\n</function>\n</tool_call>"
    spelt_out = [token for piece in ("<", "/think>") for token in xml.encode(piece)]
    real = xml.says(write("1"))
    aside = xml.encode("It writes `<tool_call>{}</tool_call>`.\n\n")
    at = real.index(*xml.encode("<tool_call>"))
    for tokens in (
        [*spelt_out, *xml.encode(draft), *real],
        [*xml.encode(f"Qwen3 writes <think></think>, then{draft}"), *real],
        [*real[:at], *aside, *real[at:]],
    ):
        assert xml.apply(tokens) == ({"a": "1"}, ["Wrote a."], False)


def test_a_call_in_json_is_told_the_right_shape(xml):
    _, (answer,), _ = xml.apply(
        xml.encode(".\n</think>\n\n<tool_call>\n{}\n</tool_call><|im_end|>")
    )
    assert "<function=NAME> must follow" in answer


def test_a_reply_that_is_cut_off_keeps_its_finished_calls(model):
    files, answers, _ = model.apply(model.says(write("1"), write("2", "b"))[:-5], cut_off=True)
    assert (files, "cut off" in answers[1]) == ({"a": "1"}, True)


def test_tokens_that_are_not_text_are_refused(model):
    tokens, (marker,) = model.says(write("a~b")), model.encode("~")
    for broken in (model.encode("日")[0], 10**6):
        files, answers, _ = model.apply([broken if t == marker else t for t in tokens])
        assert (files, "not UTF-8" in answers[0]) == ({}, True)


def test_the_format_follows_from_the_model(folder, tmp_path):
    def chosen(model, template):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.chat_template = template
        tokenizer.save_pretrained(place := tmp_path / str(len(list(tmp_path.iterdir()))))
        return format_name(AgentConfig(policy="tinker", model=model, tokenizer=str(place)))

    assert chosen("Qwen/Qwen3.6-35B-A3B:peft:262144", "<tool_call>") == "qwen3.6"
    assert chosen("Qwen/Qwen3-8B", "<tool_call>") == "qwen3"
    assert chosen("me/tuned", "<|im_start|> <tool_call> <function=") == "qwen3.6"
    assert (
        chosen("me/tuned", "<|im_start|> <tool_call>") == format_name(AgentConfig()) == "template"
    )
    with pytest.raises(UsageError, match=r"agent\.chat_format: nano-agent cannot write qwen3"):
        agent_chat(AgentConfig(chat_format="qwen3"))
