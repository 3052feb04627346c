import random
from collections import Counter
from functools import partial

import pytest

from trainsmith import load_family
from trainsmith.agent.briefing import task_spec
from trainsmith.config import RunConfig
from trainsmith.tasks import dev_examples, hidden_items


@pytest.fixture(params=["calc_chain", "multi_hop"])
def family(request):
    return load_family(request.param)


@pytest.mark.parametrize("level", ["small", "full"])
@pytest.mark.parametrize("variant", [0, 5])
def test_the_solver_is_always_right_and_a_constant_answer_is_not(family, variant, level):
    task = family.task(variant, level)
    items = hidden_items(task, variant, seed=1, count=200)
    for item in items:
        calls = []

        def call(name, arguments, item=item, calls=calls):
            calls.append(name)
            return task.call(item, name, arguments)

        assert task.score(item, task.solve(item, call)) == 1
        assert 3 <= len(calls) <= task.max_calls
    assert Counter(item.answer for item in items).most_common(1)[0][1] < 0.15 * len(items)


def test_hidden_items_follow_their_seed_and_avoid_the_examples(family):
    task = family.task(0, "small")
    draw = partial(hidden_items, task, 0)
    assert draw(1, 20) == draw(1, 20) != draw(2, 20)
    shown = {item.question for item in dev_examples(task, 0)}
    assert not shown & {item.question for item in draw(1, 10_000)}


def test_variants_have_different_specs(family):
    assert len({task_spec(family.task(n, "small"), 0, RunConfig()) for n in range(16)}) == 16


def test_a_bad_call_gets_an_error_and_a_list_of_guesses_earns_nothing(family):
    task = family.task(0, "small")
    item, tool = task.item(random.Random(0)), task.tools[0]
    for name, arguments in [
        ("nope", {}),
        (tool.name, {}),
        (tool.name, dict.fromkeys(tool.parameters)),
    ]:
        assert task.call(item, name, arguments).startswith("Error: ")
    assert task.score(item, f"It is {item.answer}.") == 1
    assert task.score(item, f"{item.answer} or something") == task.score(item, "") == 0
