"""The engine's tuning does not change what is learned."""

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from tests.support.reference_grpo import ReferenceEngine
from trainsmith.config import JobLimits, SandboxConfig
from trainsmith.engine import TrainRequest
from trainsmith.errors import never_interrupt
from trainsmith.models import logprobs, prefix_tree
from trainsmith.models.lean_model import LeanModel
from trainsmith.models.loading import load_model, load_tokenizer
from trainsmith.models.sequences import Trajectory

# Prompts, replies and conversations differ in length, and every third group is tied.
ENVIRONMENT = """\
import verifiers as vf
from datasets import Dataset

class Talk(vf.MultiTurnEnv):
    async def env_response(self, messages, state, **_):
        return [vf.UserMessage(content="7 " * (len(messages[-1].content or "") % 3))]

    @vf.stop
    async def enough(self, state):
        turns = state["trajectory"]
        return len(turns) == 2 and len(turns[-1]["completion"][0].content or "") % 2 == 0

def reward(completion, answer):
    return sum(len(message.content or "") for message in completion) % 8 if int(answer) % 3 else 1

def load_environment():
    rows = [dict(question="Start with 5" + ", plus 2" * n + ".", answer=str(n)) for n in range(6)]
    return Talk(dataset=Dataset.from_list(rows), rubric=vf.Rubric(funcs=[reward]), max_turns=3)
"""
CONFIG = """\
[prime_rl]
max_steps = 3
seq_len = 128
orchestrator.batch_size = 8
orchestrator.group_size = 4
orchestrator.train.sampling = {max_completion_tokens = 6, temperature = 1.3}
"""
ADAM = "trainer.optim.lr = 1e-4"
# Adam would hide a gradient of the wrong size, and so would clipping.
SGD = "trainer.optim = {type = 'sgd', lr = 1e-2, max_norm = 1000.0}"
LORA = "\ntrainer.model.lora = {rank = 2, alpha = 4.0}"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The Llama has nano's weights, since a random one would never stop, or say the same twice."""
    qwen, folder = load_model("nano-small"), tmp_path_factory.mktemp("llama")
    shape = {
        name: value
        for name, value in qwen.config.to_dict().items()
        if name.startswith("num_") or name.endswith(("_size", "_dim"))
    }
    llama = AutoModelForCausalLM.from_config(LlamaConfig(**shape))
    assert not llama.load_state_dict(qwen.state_dict(), strict=False).missing_keys
    llama.save_pretrained(folder)
    load_tokenizer("nano-small").save_pretrained(folder)
    return {"qwen3": "nano-small", "llama": str(folder)}


@pytest.mark.parametrize(
    ("architecture", "settings", "lean"),
    [
        pytest.param("qwen3", ADAM, True, id="qwen3"),
        pytest.param("qwen3", SGD + LORA, True, id="qwen3 with LoRA"),
        pytest.param("llama", SGD, True, id="llama"),
        pytest.param("llama", ADAM + LORA, True, id="llama with LoRA"),
        pytest.param("qwen3", SGD, False, id="the path of any other model"),
    ],
)
def test_the_engine_learns_what_plain_grpo_does(
    engine, sandbox, models, tmp_path, monkeypatch, architecture, settings, lean
):
    model = models[architecture]
    base = load_model(model)
    assert LeanModel.fits(base)
    # So that a batch is trained in several parts, as a real one is.
    monkeypatch.setattr(logprobs, "_tokens_a_pass", lambda _: 100)
    monkeypatch.setattr(prefix_tree, "_BRANCH_TOKENS", 12)
    if not lean:
        monkeypatch.setattr(LeanModel, "fits", lambda _: False)
    config = f"{CONFIG}model.name = '{model}'\n{settings}"
    request = TrainRequest(
        files={"environment.py": ENVIRONMENT, "config.toml": config},
        seed=1,
        limits=JobLimits(base_models=[model]),
        sandbox=SandboxConfig(),
    )
    reference = ReferenceEngine(sandbox)
    turns, weights = train(engine, request, tmp_path / "tuned", monkeypatch)
    plain_turns, plain_weights = train(reference, request, tmp_path / "plain", monkeypatch)

    assert {len(set(rewards)) == 1 for rewards in reference.groups} == {True, False}
    assert len({len(turn) for turn in turns}) > 1 and 2 * 24 < len(turns) < 3 * 24
    assert turns == plain_turns
    for name, before in base.state_dict().items():
        learned = torch.dist(plain_weights[name], before)
        assert learned > 0 or "_proj" not in name
        assert torch.dist(weights[name], plain_weights[name]) <= 0.01 * learned, name


def train(engine, request, path, monkeypatch):
    """The tokens of each turn, and the weights."""
    turns, add_sampled = [], Trajectory.add_sampled

    def noting(trajectory, tokens, logprobs):
        turns.append(list(tokens))
        add_sampled(trajectory, tokens, logprobs)

    with monkeypatch.context() as patch:
        patch.setattr(Trajectory, "add_sampled", noting)
        assert engine.train(request, path, lambda _: None, never_interrupt).fault is None
    return turns, safetensors.torch.load_file(path)
