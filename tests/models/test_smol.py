"""The real SmolLM2-135M-Instruct. `python -m benchmarks.smol` is the whole job."""

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils import cached_file

from tests.support.smol import MODEL, train_on_the_scaffold
from trainsmith import load_family
from trainsmith.models.chat import ChatFormat, as_functions
from trainsmith.models.loading import load_tokenizer
from trainsmith.models.tool_calls import ToolCall

TOOLS = [tool.schema() for tool in load_family("ledger").task(0, "small").tools]
QUESTION = {"role": "user", "content": "Pay {{ 1 + 1 }} in."}
CALL = ToolCall("deposit", {"account": "Zoë", "amount": 3})


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def test_a_template_without_tools_shows_them_with_calls_that_parse(tokenizer):
    assert "tools" not in tokenizer.chat_template
    chat = ChatFormat(tokenizer)
    text = tokenizer.decode(prompt := chat.prompt([QUESTION], TOOLS))
    assert "deposit(account: string, amount: integer): Add" in text and QUESTION["content"] in text
    assert [call.name for call in chat.parse(prompt).calls] == ["deposit", "withdraw"]
    own = tokenizer.apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
    assert chat.prompt([QUESTION], []) == own
    for_an_agent = tokenizer.decode(ChatFormat(tokenizer, False).prompt([QUESTION], TOOLS))
    assert '"required": ["account", "amount"]' in for_an_agent and "rivers" not in for_an_agent


def test_the_template_that_teach_saves_gives_the_tokens_of_training(tokenizer):
    chat, result = ChatFormat(tokenizer), {"role": "tool", "content": "7"}
    reply = [*tokenizer.encode(str(CALL)), tokenizer.eos_token_id]
    appended = chat.prompt([QUESTION], TOOLS) + reply + chat.continuation(reply, [result])
    made = {"role": "assistant", "tool_calls": [{"type": "function", "function": vars(CALL)}]}
    whole = tokenizer.apply_chat_template(
        [QUESTION, made, result],
        tools=as_functions(TOOLS),
        chat_template=chat.template,
        add_generation_prompt=True,
    )
    assert whole["input_ids"] == appended


def test_text_is_split_by_the_models_own_rules():
    published, text = Tokenizer.from_file(cached_file(MODEL, "tokenizer.json")), "Do:\n\n1. Pay  2."
    assert load_tokenizer(MODEL).encode(text) == published.encode(text).ids


@pytest.mark.slow
def test_a_short_job_teaches_it_to_use_a_tool(tokenizer, tmp_path):
    short = ("eval.items=16", "fixed_job.steps=2", "fixed_job.batch_size=8", "fixed_job.lr=5e-4")
    more = (f"job.base_models={MODEL}", "compute.threads=1", "eval.max_turn_tokens=32")
    found = train_on_the_scaffold(tmp_path, "--seed=0", *(f"--set={each}" for each in short + more))
    assert (found["outcome"], found["base_model"]) == ("trained", MODEL)
    assert found["updates"] > 0 and found["post"] > found["pre"]
