"""The model folder, without transformers 4 or llama.cpp: tests/acceptance has those."""

import json
from pathlib import Path

import jsonschema
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from tokenizers import Tokenizer, processors
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.architectures import save_tiny_model
from trainsmith.errors import TrainsmithError
from trainsmith.models.chat import as_functions
from trainsmith.models.loading import load_chat, load_model, load_tokenizer, locate
from trainsmith.models.tool_calls import ToolCall, parse_reply
from trainsmith.results.export.model import write_model

SYSTEM = {"role": "system", "content": "Say \"é\" 'or' {{ 1 + 1 }}\r\n{% if {# \\n \\é\t😀 %} "}
USER = {"role": "user", "content": "Pay 3 in."}
CALL = ToolCall("pay", {"account": "Zoë", "amount": 3})
PAY = {
    "name": "pay",
    "description": "Pay in.",
    "parameters": {
        "type": "object",
        "properties": {
            "account": {"type": "string"},
            "amount": {"type": "integer"},
            "now": {"type": "boolean"},
        },
        "required": ["account", "amount", "now"],
    },
}
ORDER = {
    "name": "order",
    "parameters": {
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["here", "away"], "description": "Where to eat."},
            "items": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "values": {"type": "array", "items": {"type": "number"}},
                        "get": {"type": "boolean", "description": "Fetch it."},
                    },
                    "required": ["values"],
                },
            },
            "tags": {"type": "array"},
            "table": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "note": {"type": ["string", "null"]},
            "extra": {},
        },
        "required": ["type", "items", "tags", "table"],
    },
}


@pytest.fixture
def tiny(tmp_path):
    """It has tied embeddings and no chat template."""
    return save_tiny_model("gemma2", tmp_path / "base")


@pytest.fixture
def write(tmp_path):
    def write(base, model=None, system=None, temperature=0):
        weights, folder = tmp_path / "weights.safetensors", tmp_path / "model"
        if not weights.exists():
            save_model(model or load_model(base), str(weights), metadata={"from": "pod"})
        folder.mkdir()
        write_model(folder, base, weights, system=system, temperature=temperature, max_new_tokens=9)
        return folder

    return write


def read(folder, name):
    return json.loads((folder / name).read_bytes())


def prompt(folder, messages, tools=(), **options):
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tools=as_functions(tools) or None, add_generation_prompt=True, **options
    )["input_ids"]


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2"])
def test_the_folder_holds_the_trained_weights(write, tmp_path, architecture):
    base = save_tiny_model(architecture, tmp_path / "base")
    trained, tokens = load_model(base), torch.arange(20)[None]
    for parameter in trained.parameters():
        parameter.data = parameter.data * 1.5
    folder = write(base, trained)
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    assert torch.equal(loaded(tokens).logits, trained(tokens).logits)
    assert b'"pod"' not in (folder / "model.safetensors").read_bytes()
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


@pytest.mark.parametrize("dropped", ["lm_head.weight", "model.embed_tokens.weight"])
def test_tied_weights_get_the_name_that_the_converter_reads(write, tiny, tmp_path, dropped):
    tensors = {name: tensor * 2 for name, tensor in load_model(tiny).state_dict().items()}
    embedding = tensors.pop(dropped)
    save_file(tensors, weights := tmp_path / "weights.safetensors")
    before = weights.read_bytes()
    saved = load_file(write(tiny) / "model.safetensors")
    assert torch.equal(saved["model.embed_tokens.weight"], embedding)
    assert "lm_head.weight" not in saved and weights.read_bytes() == before


def test_the_weights_of_another_model_are_refused(write):
    with pytest.raises(TrainsmithError, match="not those of nano-small"):
        write("nano-small", load_model("nano-large"))


def test_a_file_that_is_not_weights_is_refused(write, tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(b"not weights")
    with pytest.raises(TrainsmithError, match="not those of nano-small"):
        write("nano-small")


def test_the_settings_have_the_spelling_of_transformers_4(write, tmp_path):
    base, scaling = tmp_path / "base", {"rope_type": "linear", "factor": 2.0}
    save_tiny_model("qwen3", base)
    rope = {"rope_theta": 5e5, **scaling}
    changes = {"rope_parameters": rope, "dtype": "bfloat16"}
    (base / "config.json").write_text(json.dumps(read(base, "config.json") | changes))
    folder = write(str(base))
    config, tokenizer = read(folder, "config.json"), read(folder, "tokenizer_config.json")
    assert (config["rope_theta"], config["rope_scaling"]) == (5e5, scaling)
    assert config["dtype"] == config["torch_dtype"] == "float32"
    assert AutoModelForCausalLM.from_pretrained(folder).config.rope_parameters == rope
    assert tokenizer["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert tokenizer["model_input_names"] == ["input_ids", "attention_mask"]
    assert tokenizer["eos_token"] == "<|end|>" and "extra_special_tokens" not in tokenizer


def test_the_tokenizer_adds_no_token_that_training_lacked(write, tiny):
    rules = Tokenizer.from_file(path := f"{tiny}/tokenizer.json")
    rules.post_processor = processors.TemplateProcessing("<|end|> $A", None, [("<|end|>", 0)])
    rules.save(path)
    first, *rest = load_tokenizer(tiny).encode("Pay")
    folder = write(tiny)
    assert first == 0 and AutoTokenizer.from_pretrained(folder).encode("Pay") == rest
    assert read(folder, "tokenizer_config.json")["add_bos_token"] is False


def test_a_temperature_of_zero_decodes_greedily(write, tiny):
    folder = write(tiny)
    tokens = torch.tensor([prompt(folder, [USER])])
    greedy = load_model(tiny).generate(tokens, do_sample=False, max_new_tokens=9)
    assert torch.equal(AutoModelForCausalLM.from_pretrained(folder).generate(tokens), greedy)
    # The converter reads this key, and not `do_sample`.
    assert read(folder, "generation_config.json")["top_k"] == 1


def test_another_temperature_samples_from_every_token(write):
    assert read(write("nano-small", temperature=0.7), "generation_config.json") == {
        "do_sample": True,
        "temperature": 0.7,
        "top_k": 0,
        "top_p": 1.0,
        "min_p": 0.0,
        "max_new_tokens": 9,
        "eos_token_id": [0],
        "pad_token_id": 0,
    }


@pytest.mark.parametrize("tools", [[], [PAY, ORDER]])
@pytest.mark.parametrize("bundled", [True, False])
def test_a_bare_message_gets_the_prompt_of_training(write, tiny, bundled, tools):
    base = "nano-small" if bundled else tiny
    folder, chat = write(base, system=SYSTEM["content"]), load_chat(base)
    opening = chat.prompt([SYSTEM, USER], tools)
    assert prompt(folder, [USER], tools) == opening
    own = [{"role": "system", "content": "Be brief."}, USER]
    assert prompt(folder, own, tools) == chat.prompt(own, tools)
    reply, result = [*load_tokenizer(base).encode(str(CALL)), 0], {"role": "tool", "content": "7"}
    made = {"role": "assistant", "content": None, "tool_calls": [{"function": vars(CALL)}]}
    second = opening + reply + chat.continuation(reply, [result])
    assert prompt(folder, [USER, made, result], tools) == second


def test_without_a_system_prompt_none_is_added(write):
    assert prompt(write("nano-small"), [USER]) == load_chat("nano-small").prompt([USER], [])


def test_thinking_stays_off_as_in_training(write, tiny):
    template = Path(locate("nano-small"), "chat_template.jinja").read_text()
    template += "{% if enable_thinking is false %}<think></think>{% endif %}"
    Path(tiny, "chat_template.jinja").write_text(template)
    folder, trained = write(tiny), load_chat(tiny).prompt([USER], [])
    assert load_tokenizer(tiny).decode(trained).endswith("<think></think>")
    assert prompt(folder, [USER]) == prompt(folder, [USER], enable_thinking=True) == trained


def test_tools_are_shown_with_their_types_and_calls_that_fit(tiny):
    text = load_tokenizer(tiny).decode(load_chat(tiny).prompt([USER], [PAY, ORDER]))
    assert text.partition("<|end|>")[0].splitlines()[1:] == [
        "Answer by calling tools:",
        "pay(account: string, amount: integer, now: boolean): Pay in.",
        'order(type: "here" | "away", items: list[{values: list[number], get?: boolean}], '
        "tags: array, table: integer | null, note?: string | null, extra?: any): ",
        "- type: Where to eat.",
        "- items[].get: Fetch it.",
    ]
    assert "What about rivers and 4 and True?" in text
    assert "What about here and 9 and stones and 11?" in text
    pay, order = parse_reply(text).calls
    assert pay == ToolCall("pay", {"account": "rivers", "amount": 4, "now": True})
    jsonschema.validate(order.arguments, ORDER["parameters"])
    assert order.arguments["items"] == [{"values": [9]}]


def test_a_tool_may_be_a_name_alone(tiny):
    text = load_tokenizer(tiny).decode(load_chat(tiny).prompt([USER], [{"name": "ping"}]))
    assert "\nping(): <|end|>" in text and "What about ping?" in text
    assert parse_reply(text).calls == [ToolCall("ping", {})] * 2
