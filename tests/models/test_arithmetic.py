"""The faster arithmetic of wide models and of GPUs computes what the model's own does."""

import random
from contextlib import contextmanager

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM

from trainsmith.models import kv_cache, projections
from trainsmith.models.decoding import Decoder
from trainsmith.models.lean_model import LeanModel
from trainsmith.models.logprobs import Scorer
from trainsmith.models.sequences import Prompt, Trajectory

SHAPE = {
    "vocab_size": 160,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.05,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
# The last has no lean forward pass.
KINDS = {"llama": {"attention_bias": True}, "qwen3": {}, "qwen2": {}}
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.08}


def wide_model(kind, lora=False):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE, **KINDS[kind]))
    assert LeanModel.fits(model) == (kind != "qwen2")
    adapter = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    return (get_peft_model(model, adapter) if lora else model).eval()


def branching(seed, count=14):
    """Rows that share an opening, branch at any depth, and may repeat or extend one another."""
    rng, rows = random.Random(seed), [[1, 2, 3]]
    for _ in range(count):
        stem = rng.choice(rows)
        rows.append(stem[: rng.randint(3, len(stem))] + rng.choices(range(160), k=rng.randrange(9)))
    return [Trajectory(row, [*range(2, len(row))], [0.0] * (len(row) - 2)) for row in sorted(rows)]


def plain_logprobs(model, row):
    logprobs = model(input_ids=torch.tensor([row.tokens])).logits[0].log_softmax(-1)
    return torch.stack([logprobs[at - 1, row.tokens[at]] for at in row.sampled])


def gradient(model, logprobs):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([each.flatten() for each in torch.autograd.grad(logprobs.sum(), trained)])


@contextmanager
def as_on_a_gpu():
    """Attention must be fused, and a tensor that is not put beside the model is unusable."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch.device("meta"):
        yield


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("kind", KINDS)
def test_training_has_the_models_own_logprobs_and_gradient(kind, lora, dtype):
    model = wide_model(kind, lora)
    for rows in (branching(0), branching(1), branching(2)[-1:]):
        with as_on_a_gpu():
            ours = torch.cat([part.logprobs for part in Scorer(model, dtype).score(rows, 1)])
        plain = torch.cat([plain_logprobs(model, row) for row in rows])
        assert ours.tolist() == pytest.approx(plain.tolist(), abs=TOLERANCE[dtype])
        assert (ours - plain).abs().max() > 1e-4 or dtype == torch.float32
        ours, plain = gradient(model, ours), gradient(model, plain)
        assert torch.dist(ours, plain) < TOLERANCE[dtype] * plain.norm()


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_a_scorer_follows_the_weights_that_are_trained(dtype):
    model, rows = wide_model("llama", lora=True), branching(0)
    scorer = Scorer(model, dtype)
    (before,) = scorer.score(rows, 1)
    before.logprobs.mean().backward()
    torch.optim.SGD(model.parameters(), 0.01, maximize=True).step()
    (after,), (afresh,) = scorer.score(rows, 1), Scorer(model, dtype).score(rows, 1)
    assert torch.equal(after.logprobs, afresh.logprobs)
    assert after.logprobs.mean() > before.logprobs.mean()


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_sampling_has_the_models_own_logprobs(kind, dtype, monkeypatch):
    # So that the prompts take several passes.
    monkeypatch.setattr(kv_cache, "_CPU_TOKENS", 40)
    model, talks = wide_model(kind, lora=True), [Trajectory(row.tokens) for row in branching(3, 20)]

    with as_on_a_gpu():
        decoder = Decoder(model, range(40), 1.0, dtype=dtype)
        for turn in range(3):
            prompts = [Prompt(n, list(t.tokens), 9, n + turn) for n, t in enumerate(talks)]
            for talk, said in zip(talks, decoder.generate(prompts), strict=True):
                talk.add_sampled(said.tokens, said.logprobs)
                talk.tokens += [7] * (len(talk.tokens) % 3)

    for talk in talks:
        plain = plain_logprobs(model, talk).tolist()
        assert talk.logprobs == pytest.approx(plain, abs=TOLERANCE[dtype])


def test_any_model_runs_no_finished_row_and_goes_on_from_its_cache():
    model, shapes = wide_model("qwen2"), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: shapes.append(tuple(given[0].shape))
    )
    decoder, prompts = Decoder(model, (), 0), [Prompt(n, [n, 5], n + 1, 0) for n in range(3)]
    pairs = zip(prompts, decoder.generate(prompts), strict=True)
    decoder.generate([Prompt(p.key, [*p.tokens, *said.tokens, 9], 1, 0) for p, said in pairs])
    assert shapes == [(3, 2), (2, 1), (1, 1), (3, 2)]


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_used_only_where_the_hardware_has_it(native, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    model, best = wide_model("llama"), torch.bfloat16 if native else torch.float32
    assert projections.training_precision(model, supervised=True) == best
    assert projections.training_precision(model, supervised=False) == torch.float32
    monkeypatch.setattr(type(model), "device", torch.device("cuda"))
    assert projections.training_precision(model, supervised=False) == best
