import pytest
from transformers import AutoTokenizer

from trainsmith import RunConfig, load_config
from trainsmith.episode.eval_sets import EvalSet
from trainsmith.models.loading import locate
from trainsmith.models.sequences import Completion
from trainsmith.models.tool_calls import ToolCall

MODEL = "nano-small"


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(locate(MODEL))


@pytest.fixture
def eval_set():
    return EvalSet(
        load_config(None, ["seed=1", "eval.items=10", "eval.batch_size=4"]), "multi_hop", 0
    )


def answering(tokenizer, say, cut_off=False):
    def answer(request):
        texts = (say(prompt.key, tokenizer.decode(prompt.tokens)) for prompt in request.prompts)
        end = [] if cut_off else [tokenizer.eos_token_id]
        return [Completion(tokenizer.encode(text) + end, [], cut_off) for text in texts]

    return answer


def test_a_model_that_follows_the_tools_replies_scores_one(eval_set, tokenizer):
    def say(key, seen):
        world, results = eval_set.items[key].world, seen.split("<|tool|>")[1:]
        person = results[-1].partition("<|end|>")[0] if results else world["start"]
        if len(results) == len(world["hops"]):
            return person
        return str(ToolCall("lookup", {"person": person, "relation": world["hops"][len(results)]}))

    assert eval_set.score(MODEL, None, answering(tokenizer, say)).score == 1


def test_the_score_is_the_share_of_right_answers(eval_set, tokenizer):
    answer = answering(
        tokenizer, lambda key, _: eval_set.items[key].answer if key < 3 else "Nobody"
    )
    assert eval_set.score(MODEL, None, answer).score == 0.3


def test_running_out_of_turns_or_tokens_scores_nothing(eval_set, tokenizer):
    endless = answering(
        tokenizer, lambda key, _: f"{ToolCall('x', {})}{eval_set.items[key].answer}"
    )
    unfinished = answering(tokenizer, lambda key, _: eval_set.items[key].answer, cut_off=True)
    assert [eval_set.score(MODEL, None, answer).score for answer in (endless, unfinished)] == [0, 0]


def test_a_baseline_is_reused_only_for_the_same_model_items_and_settings(home):
    def key(model=MODEL, family="multi_hop", variant=0, **settings):
        return (
            EvalSet(RunConfig(**{"seed": 1} | settings), family, variant)
            .baseline(home.store, model)
            .key
        )

    assert key() == key(name="other", steps=9)
    others = [
        *(key(model="nano-large"), key(family="calc_chain"), key(variant=1), key(seed=2)),
        *(key(eval={"temperature": 0.5}), key(tasks={"level": "full"})),
    ]
    assert len({key(), *others}) == 7
