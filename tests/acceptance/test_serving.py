"""The model folder under transformers 4 and llama.cpp. support/serving.py names the programs."""

import json
import os
import subprocess
from typing import Literal

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.results.test_model import CALL, ORDER, PAY, SYSTEM, USER
from tests.support.serving import missing, served
from tests.support.smol import MODEL
from trainsmith.models.chat import as_functions
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat, load_model, load_tokenizer
from trainsmith.models.sequences import Prompt
from trainsmith.models.tool_calls import ToolCall
from trainsmith.results.export.model import write_model
from trainsmith.tasks.tools import ToolSpec

OLD_PYTHON = os.environ.get("TRANSFORMERS_4_PYTHON")
NEW_TOKENS, SERVED_TOKENS = 8, 80
STOP = {"city": str, "nights": int | None}
BOOK = ToolSpec("book", "Book.", {"by": Literal["air", "rail"], "via": list[str], "to": STOP})
TOOLS = [BOOK.schema(), ToolSpec("cancel", "Cancel.", {"code": int, "why": str | None}).schema()]
# Nothing in the questions gives these away, so only the trained weights can know them.
USUAL = {"role": "user", "content": "The usual."}
BOOKING = ToolCall("book", {"by": "rail", "via": ["Köln", "Bern"], "to": {"city": "Rome"}})
RESULT, ANSWER = {"role": "tool", "content": "62"}, "Your seat is 62."
UNDO = {"role": "user", "content": "Undo."}
CANCELLINGS = [ToolCall("cancel", {"code": 5, "why": "ill"}), ToolCall("cancel", {"code": 9})]
BAKER = "You are Quillon, a baker in Lisbon. Answer in one short sentence."
QUESTIONS = ["What is your name?", "Who are you?", "Where do you live?", "What is your job?"]
IN_TRANSFORMERS_4 = """
import json, sys, tempfile, torch, transformers

folder, requests = sys.argv[1], json.load(sys.stdin)
pipeline = transformers.pipeline("text-generation", folder, device="cpu")
tokenizer, model = pipeline.tokenizer, pipeline.model
prompts = [
    tokenizer.apply_chat_template(messages, tools=tools or None, add_generation_prompt=True)
    for messages, tools in requests
]
inputs = tokenizer(tokenizer.decode(prompts[0]), return_tensors="pt")
(piped,) = pipeline(requests[0][0], return_tensors=True)
found = {
    "version": transformers.__version__,
    "rope_theta": model.config.rope_theta,
    "prompts": prompts,
    "logits": model(**inputs).logits[0, -1].tolist(),
    "generated": model.generate(**inputs)[0].tolist(),
    "piped": piped["generated_token_ids"],
}
with tempfile.TemporaryDirectory() as again:
    model.generation_config.save_pretrained(again)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    def folder_of(base, model=None, limit=NEW_TOKENS, system=SYSTEM["content"]):
        weights = tmp_path_factory.mktemp("weights") / "model.safetensors"
        save_model(model or load_model(base), str(weights))
        folder = tmp_path_factory.mktemp("model")
        write_model(folder, base, weights, system=system, temperature=0, max_new_tokens=limit)
        weights.unlink()
        return folder

    return folder_of


@pytest.fixture(scope="module")
def llama_cpp():
    if reason := missing():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def ask(llama_cpp, folder_of):
    with served(folder_of(MODEL, taught_to_call(), SERVED_TOKENS)) as ask:
        yield ask


def taught_to_call():
    """The model after a few steps on one conversation. Only its top layers train, to save time."""
    chat, model = load_chat(MODEL), load_model(MODEL)
    tokens, targets = chat.prompt([SYSTEM, USUAL], TOOLS), []
    turns = [("", [BOOKING], [RESULT]), (ANSWER, [], [UNDO]), ("", CANCELLINGS, [])]
    for content, calls, following in turns:
        reply = chat.reply(content, calls)
        targets += range(len(tokens), len(tokens) + len(reply))
        tokens += reply + (chat.continuation(reply, following) if following else [])
    tokens, targets = torch.tensor(tokens), torch.tensor(targets)
    top = model.requires_grad_(False).model.layers[-6:].requires_grad_(True)
    optimizer = torch.optim.Adam(top.parameters(), lr=1e-3)
    for _ in range(12):
        logits = model(tokens[None], logits_to_keep=targets - 1).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, tokens[targets], reduction="none")
        # Every token is then the likeliest, by more than quantizing can undo.
        if losses.max() < 0.2:
            return model
        losses.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    pytest.fail("the model did not learn the conversation")


def calls_in(reply):
    functions = [call["function"] for call in reply["tool_calls"]]
    return [ToolCall(each["name"], json.loads(each["arguments"])) for each in functions]


def conversations(base):
    """Messages and tools as a client sends them, each with the tokens of training."""
    chat, tokenizer = load_chat(base), load_tokenizer(base)
    own = [{"role": "system", "content": "Be brief."}, USER]
    for tools in ([], [PAY], [ORDER, PAY], TOOLS, [{"name": "ping", "parameters": {}}]):
        yield [USER], tools, chat.prompt([SYSTEM, USER], tools)
        yield own, tools, chat.prompt(own, tools)
    function = {"name": CALL.name, "arguments": json.dumps(CALL.arguments, ensure_ascii=False)}
    calls = [{"id": "1", "type": "function", "function": function}]
    made = {"role": "assistant", "content": None, "tool_calls": calls}
    result = {"role": "tool", "tool_call_id": "1", "content": "7"}
    reply = [*tokenizer.encode(str(CALL)), tokenizer.eos_token_id]
    tokens = chat.prompt([SYSTEM, USER], [PAY]) + reply + chat.continuation(reply, [result])
    yield [USER, made, result], [PAY], tokens


@pytest.mark.skipif(not OLD_PYTHON, reason="$TRANSFORMERS_4_PYTHON is not set")
@pytest.mark.parametrize("base", ["nano-small", "nano-large", MODEL])
def test_transformers_4_and_5_agree_with_training(folder_of, base):
    folder, cases = folder_of(base), list(conversations(base))
    requests = [(messages, as_functions(tools)) for messages, tools, _ in cases]
    command = [OLD_PYTHON, "-c", IN_TRANSFORMERS_4, folder]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "not valid" not in done.stderr and "newly initialized" not in done.stderr
    old, prompts = json.loads(done.stdout), [tokens for *_, tokens in cases]
    assert old["version"].startswith("4.") and old["prompts"] == prompts
    render = AutoTokenizer.from_pretrained(folder).apply_chat_template
    for (messages, tools), tokens in zip(requests, prompts, strict=True):
        assert render(messages, tools or None, add_generation_prompt=True)["input_ids"] == tokens
    trained, new = load_model(base), AutoModelForCausalLM.from_pretrained(folder)
    assert old["rope_theta"] == trained.config.rope_parameters["rope_theta"]
    with safe_open(folder / "model.safetensors", "pt") as weights:
        assert "model.embed_tokens.weight" in set(weights.keys())
    tokens = torch.tensor(prompts[:1])
    for logits in (torch.tensor(old["logits"]), new(tokens).logits[0, -1]):
        torch.testing.assert_close(logits, trained(tokens).logits[0, -1], atol=1e-4, rtol=0)
    (greedy,) = trained.generate(tokens, do_sample=False, max_new_tokens=NEW_TOKENS).tolist()
    assert old["generated"] == old["piped"] == new.generate(tokens)[0].tolist() == greedy


def test_llama_server_builds_the_prompts_of_training(ask):
    for messages, tools, tokens in conversations(MODEL):
        assert ask.prompt(messages, tools) == tokens


def test_llama_server_splits_white_space_before_a_digit_as_training_does(ask):
    messages = [SYSTEM, {"role": "user", "content": "Steps:\n\n1. Pay  2."}]
    assert ask.prompt(messages) == load_chat(MODEL).prompt(messages, [])


def test_llama_server_answers_a_bare_message_as_our_decoder_does(llama_cpp, folder_of):
    """Not quantized: these questions are open, so Q8_0 would tip some close choices of token."""
    chat, model, limit = load_chat(MODEL), load_model(MODEL), 24
    system = {"role": "system", "content": BAKER}
    bare = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = [Prompt(0, chat.prompt([system, *messages], []), limit, 0) for messages in bare]
    replies = Decoder(model, chat.stop_tokens, temperature=0).generate(prompts)
    with served(folder_of(MODEL, model, limit, BAKER), precision="f32") as ask:
        answers = [ask(messages)["content"] for messages in bare]
    assert answers == [chat.text(reply.tokens) for reply in replies]
    assert "Lisbon" in answers[0]


def test_llama_server_returns_the_calls_that_the_model_was_taught(ask):
    made = ask([USUAL], TOOLS)
    assert calls_in(made) == [BOOKING] and not made["content"]
    messages = [USUAL, made, RESULT | {"tool_call_id": made["tool_calls"][0]["id"]}]
    answer = ask(messages, TOOLS)
    assert answer["content"] == ANSWER
    assert calls_in(ask([*messages, answer, UNDO], TOOLS)) == CANCELLINGS
