"""The local policy, on the bundled agent and on a model with tied embeddings."""

import pytest
import torch
from peft import PeftModel

from tests.support.architectures import save_tiny_model
from tests.support.policy_contract import PolicyContract
from trainsmith import UsageError
from trainsmith.config import AgentConfig
from trainsmith.errors import StoreError, never_interrupt
from trainsmith.models.loading import load_model
from trainsmith.policy.local import LocalPolicy
from trainsmith.policy.resume_check import sample_batch

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


@pytest.fixture(params=["nano-agent", "gpt2"])
def config(request, tmp_path):
    bundled = request.param == "nano-agent"
    return AgentConfig(model=request.param if bundled else save_tiny_model("gpt2", tmp_path / "m"))


@pytest.fixture
def new_policy(home, config):
    return lambda folder="adapters", seed=1: LocalPolicy(home.store, folder, config, seed)


class TestLocalPolicy(PolicyContract):
    pass


def step(policy, checkpoint):
    return policy.update(checkpoint, sample_batch(policy, checkpoint), never_interrupt)


def test_a_new_worker_continues_exactly_as_the_old_one_would(new_policy):
    policy = new_policy()
    start = policy.initialise()
    first = step(policy, start).checkpoint
    assert step(new_policy(), first) == step(policy, first)
    assert step(policy, start).checkpoint == first
    assert new_policy().initialise() == start != new_policy(seed=2).initialise()


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_the_adapter_is_an_ordinary_peft_folder(new_policy, home, config):
    policy = new_policy()
    moved = step(policy, policy.initialise()).checkpoint
    talk = sample_batch(policy, moved)[0]
    model = PeftModel.from_pretrained(
        load_model(config.model), home.store.url(moved.sampler)
    ).eval()
    logprobs = model(input_ids=torch.tensor([talk.tokens])).logits[0].log_softmax(-1)
    plain = [logprobs[at - 1, talk.tokens[at]].item() for at in talk.sampled]
    assert talk.logprobs == pytest.approx(plain, abs=1e-3)


def test_a_damaged_adapter_is_named(new_policy, home):
    policy = new_policy()
    start = policy.initialise()
    home.store.put(f"{start.sampler}/adapter_model.safetensors", b"half")
    with pytest.raises(StoreError, match=f"{start.sampler} is damaged"):
        sample_batch(policy, start)


def test_a_context_that_the_model_cannot_hold_is_refused(home):
    with pytest.raises(UsageError, match=r"agent\.max_context_tokens"):
        LocalPolicy(home.store, "adapters", AgentConfig(max_context_tokens=9999), 1)
