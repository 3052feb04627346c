import random
from collections import Counter

import pytest
import torch

from tests.support.architectures import ARCHITECTURES, save_tiny_model
from trainsmith.models import logprobs, prefix_tree
from trainsmith.models.decoding import Decoder
from trainsmith.models.lean_model import LeanModel
from trainsmith.models.loading import load_model
from trainsmith.models.sequences import Prompt, Trajectory

STOP_TOKENS = frozenset(range(100))


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request, tmp_path_factory):
    return load_model(save_tiny_model(request.param, tmp_path_factory.mktemp("model")))


def converse(model, temperature=0.7):
    """Conversations of unequal length, which share prompts and drop out turn by turn."""
    rng, decoder = random.Random(0), Decoder(model, STOP_TOKENS, temperature)
    talks = [Trajectory(tokens=[200 + key // 2] * (3 + key // 2)) for key in range(6)]
    for turn in range(4):
        prompts = [
            Prompt(key, list(talks[key].tokens), 7, 10 * key + turn) for key in range(turn, 6)
        ]
        for prompt, completion in zip(prompts, decoder.generate(prompts), strict=True):
            assert completion.cut_off == (completion.tokens[-1] not in STOP_TOKENS)
            assert len(completion.tokens) == 7 or not completion.cut_off
            assert not STOP_TOKENS & set(completion.tokens[:-1])
            talks[prompt.key].add_sampled(completion.tokens, completion.logprobs)
            talks[prompt.key].tokens += rng.choices(range(500), k=rng.randint(1, 5))
    return talks


def plain_logprobs(model, talk, temperature=0.7):
    with torch.no_grad():
        logprobs = (model(torch.tensor([talk.tokens])).logits[0] / temperature).log_softmax(-1)
    return [logprobs[position - 1, talk.tokens[position]].item() for position in talk.sampled]


def test_batched_cached_sampling_matches_a_plain_forward_pass(model):
    for talk in converse(model):
        assert talk.logprobs == pytest.approx(plain_logprobs(model, talk), abs=1e-3)


@pytest.mark.parametrize("tokens", [1, 2**23])
def test_the_trainer_matches_it_too_however_the_batch_is_split(model, tokens, monkeypatch):
    monkeypatch.setattr(logprobs, "_tokens_a_pass", lambda _: tokens)
    monkeypatch.setattr(prefix_tree, "_BRANCH_TOKENS", 0)
    talks = converse(model)
    scored = torch.cat([part.logprobs for part in logprobs.Scorer(model).score(talks, 0.7)])
    expected = [value for talk in talks for value in plain_logprobs(model, talk)]
    assert scored.tolist() == pytest.approx(expected, abs=1e-3)


def test_tokens_are_drawn_with_their_stated_probability(model):
    prompts = [Prompt(key, [5, 6], 1, seed=key) for key in range(4000)]
    completions = Decoder(model, STOP_TOKENS, 0.1).generate(prompts)
    draws = Counter(
        (completion.tokens[0], round(completion.logprobs[0], 3)) for completion in completions
    )
    for (_, logprob), times in draws.most_common(3):
        assert times / 4000 == pytest.approx(torch.tensor(logprob).exp().item(), abs=0.03)


def test_a_prompt_samples_the_same_alone_as_in_a_batch(model):
    prompts = [Prompt(key, [300] * (key + 1), 6, seed=key) for key in range(4)]
    together = Decoder(model, STOP_TOKENS, 1.0).generate(prompts)
    alone = [Decoder(model, STOP_TOKENS, 1.0).generate([prompt])[0] for prompt in prompts]
    assert [c.tokens for c in together] == [c.tokens for c in alone]


def test_the_lean_model_samples_what_the_models_own_forward_does(monkeypatch):
    model = load_model("nano-large")
    assert LeanModel.fits(model)
    lean = converse(model)
    monkeypatch.setattr(LeanModel, "fits", lambda _: False)
    for one, other in zip(lean, converse(model), strict=True):
        # Rounding alone reaches 1.5e-5 on some processors.
        assert (one.tokens, one.logprobs) == (other.tokens, pytest.approx(other.logprobs, abs=5e-5))


@pytest.fixture
def counted():
    """A model, and how many tokens it was given at each call."""
    model, counts = load_model("nano-small"), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: counts.append(given[0].numel())
    )
    return model, counts


def test_sampling_computes_no_shared_finished_or_cached_token_again(counted):
    model, counts = counted
    decoder, question = Decoder(model, (), 1.0), [5, 6, 7, 8]
    prompts = [Prompt(0, question, 3, 0), Prompt(1, question, 3, 0), Prompt(2, [5, 6, 9], 2, 0)]
    reply = decoder.generate(prompts)[0].tokens
    decoder.generate([Prompt(1, [*question, *reply, 9], 1, 0)])
    assert counts == [2, 3, 2, 1, 2]


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_training_computes_a_shared_token_once(counted, dropout):
    model, counts = counted
    model.add_module("noise", torch.nn.Dropout(dropout))
    talks = [Trajectory([5, 6, 7, 8, last, 0], [4, 5], [0.0, 0.0]) for last in (1, 2)]
    list(logprobs.Scorer(model).score(talks, 1.0))
    assert counts == [6]
