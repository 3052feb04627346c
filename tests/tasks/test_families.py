import random
from contextlib import suppress
from functools import partial

import pytest

from trainsmith import UsageError, check_family, load_family
from trainsmith.config import RunConfig
from trainsmith.episode.agent.prompt import task_spec
from trainsmith.settings import resolve
from trainsmith.tasks import dev_examples, hidden_items, solver_trace
from trainsmith.tasks.loading import installed_families

NAMES = ["calc_chain", "dispatch", "ledger", "multi_hop", "string_pipeline", "triage"]


@pytest.fixture(params=NAMES)
def family(request):
    return load_family(request.param)


def test_the_six_are_installed_and_triage_alone_is_held_out():
    assert installed_families() == NAMES
    assert [name for name in NAMES if load_family(name).held_out] == ["triage"]


def test_the_solver_is_always_right_and_guessing_is_not(family):
    checks = check_family(family.name, variants=3)
    assert [(c.level, c.name, c.detail) for c in checks if not c.passed] == []
    for level in ("small", "full"):
        figures = {k: v for c in checks if c.level == level for k, v in c.figures.items()}
        assert figures["solver"] == 1 and figures["fewest_calls"] >= 3
        assert max(figures["constant"], figures["random"], figures["no_tool"]) < 0.15


@pytest.mark.parametrize("level", ["small", "full"])
def test_the_end_depends_on_the_first_call(family, level):
    """A solver that is lied to once goes wrong, bar the luck of landing in the same place."""
    task, right = family.task(0, level), 0
    for item in hidden_items(task, 0, 1, 200):
        attempt, made = item.attempt(), []
        first_result = solver_trace(task, task.item(random.Random(item.question)))[0][0][2]

        def call(name, arguments, attempt=attempt, made=made, first_result=first_result):
            made.append(name)
            return first_result if len(made) == 1 else task.call(attempt, name, arguments)

        with suppress(ValueError, StopIteration):
            right += task.score(attempt, task.solve(attempt, call))
    assert right < 0.5 * 200


def test_hidden_items_follow_their_seed_and_avoid_the_examples(family):
    task = family.task(0, "small")
    draw = partial(hidden_items, task, 0)
    assert draw(1, 20) == draw(1, 20) != draw(2, 20)
    shown = {item.question for item in dev_examples(task, 0)}
    assert not shown & {item.question for item in draw(1, 2000)}


@pytest.mark.parametrize("level", ["small", "full"])
def test_variants_have_different_specs(family, level):
    tasks = [family.task(n, level) for n in range(16)]
    assert len({task_spec(task, 0, RunConfig()) for task in tasks}) == 16
    assert len({task.tools[0].name for task in tasks}) == 4
    assert level == "small" or len({task.max_calls for task in tasks}) > 1


def test_every_item_of_the_cloud_preset_fits_its_limit_on_turns(family):
    limit = resolve({"preset": "cloud"}).job.max_turns
    assert max(family.task(n, "full").max_calls for n in range(64)) < limit


def test_a_bad_call_gets_an_error_and_a_list_of_guesses_earns_nothing(family):
    task = family.task(0, "small")
    item, tool = task.item(random.Random(0)), task.tools[0]
    for name, arguments in [
        ("nope", {}),
        (tool.name, {}),
        (tool.name, dict.fromkeys(tool.parameters)),
    ]:
        assert task.call(item, name, arguments).startswith("Error: ")
    _, _, item = solver_trace(task, item)
    assert task.score(item, f"It is {item.answer}.") == 1
    assert task.score(item, f"{item.answer} or something") == task.score(item, "") == 0


@pytest.mark.parametrize("level", ["small", "full"])
def test_no_argument_makes_a_tool_crash(family, level):
    task = family.task(0, level)
    item = task.item(random.Random(0))
    odd = {int: (0, -1, 10**400), str: ("", "\ud800", "x" * 10_000)}
    for name, sound, _ in solver_trace(task, item)[0]:
        for key, value in sound.items():
            for other in odd[type(value)]:
                assert len(task.call(item.attempt(), name, sound | {key: other})) < 200


def test_a_ledger_remembers_within_an_attempt_and_not_between_them():
    task = load_family("ledger").task(0, "small")
    item = task.item(random.Random(0))
    ((account, opening),) = item.state.items()
    attempt, deposit = item.attempt(), {"account": account, "amount": 5}
    assert [task.call(attempt, "deposit", deposit) for _ in "12"] == [
        str(opening + 5),
        str(opening + 10),
    ]
    assert task.call(attempt, "withdraw", deposit | {"amount": 999}) == "declined"
    assert item.state == {account: opening}
    assert task.score(item.attempt(), item.answer) == task.score(attempt, item.answer) == 0


def test_dispatch_takes_a_detour_only_where_a_road_is_blocked():
    task = load_family("dispatch").task(0, "small")
    items = hidden_items(task, 0, 1, 100)
    traces = [solver_trace(task, item)[0] for item in items]
    assert 30 < sum(any(result == "blocked" for *_, result in steps) for steps in traces) < 80
    item, steps = next(pair for pair in zip(items, traces, strict=True) if len(pair[1]) == 3)
    assert steps[0][2] == "blocked" or "open" in task.call(item, "detour", steps[0][1])


def test_a_run_trains_on_a_held_out_family_only_if_it_says_so():
    with pytest.raises(UsageError, match=r"triage is held out.*tasks\.allow_held_out"):
        resolve({"tasks.families": ["ledger", "triage"]})
    with pytest.raises(UsageError, match="ledger is held out"):
        resolve({"held_out.every": 5, "held_out.families": ["ledger"]})
    assert resolve({"tasks.families": ["triage"], "tasks.allow_held_out": True})
    assert resolve({"tasks.families": ["triage"], "agent.train": False})
    assert set(RunConfig().tasks.families) == set(NAMES) - {"triage"}
