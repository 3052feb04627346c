import subprocess
import sys

import pytest

from tests.support.jobs import replaced
from trainsmith import UsageError, check_family, load_config, load_family
from trainsmith.episode.eval_sets import FRESH, eval_set_for
from trainsmith.loop.setup import create_or_resume
from trainsmith.settings import read_settings, resolve
from trainsmith.tasks.scaffold import new_python_family
from trainsmith_cli.main import main

DRAW = "asked = rng.sample(list(stock), self.goods_asked)"
RESULT = 'return str(item.world["stock"][arguments["goods"]])'
FLAWS = {
    "a wrong solver": ("solvable", {"str(sum(map(int, counts)))": "counts[0] + '0'"}),
    "a solver that peeks": (
        "solvable",
        {"        counts = [call": "        return item.answer\n        counts = [call"},
    ),
    "too few calls allowed": ("solvable", {"return self.goods_asked": "return 0"}),
    "the global generator": ("deterministic", {"rng.randrange": "random.randrange"}),
    "the order of a set": ("deterministic", {"list(stock)": "list(set(stock))"}),
    "tools that change the world": (
        "deterministic",
        {RESULT: f'item.world["stock"][arguments["goods"]] += 1; {RESULT}'},
    ),
    "few answers": ("not guessable", {"randrange(10, 100)": "randrange(10, 12)"}),
    "one world for all": ("not guessable", {"rng.randrange(10, 100)": "hash(len(goods)) + 10"}),
    "the answer in the question": (
        "not guessable",
        {"are in stock?": "are in stock, {stock[asked[0]]} or so?"},
    ),
    "a question in the description": (
        "hidden items apart",
        {'return "Look up': 'return "Such as: how many  oars are in stock? Look up'},
    ),
    "a crash": ("runs", {DRAW: "asked = stock['none']"}),
    "a list for a parameter": ("runs", {'{"goods": str}': '{"goods": list}'}),
    "one question": ("runs", {DRAW: "asked = ['oars']"}),
}


@pytest.fixture
def starter(tmp_path):
    return new_python_family(str(tmp_path / "my family" / "stock"))


def edit(path, changes):
    path.write_text(replaced(path.read_text(), changes))
    return str(path)


def test_the_scaffold_passes_every_check(starter):
    checks = check_family(str(starter), variants=2)
    assert len(checks) == 8 and all(check.passed for check in checks)
    with pytest.raises(UsageError, match="exists"):
        new_python_family(str(starter))


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_checker_finds(starter, flaw):
    name, changes = FLAWS[flaw]
    checks = check_family(edit(starter, changes), ["small"], variants=1)
    assert name in [check.name for check in checks if not check.passed]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"import random": "import randum"}, r"stock\.py:3: ModuleNotFoundError"),
        ({"import random": "import"}, r"stock\.py:3: "),
        ({"import random": "raise SystemExit"}, r"stock\.py:3: SystemExit"),
        ({"family = ": "other = "}, "must set `family = "),
    ],
)
def test_a_file_that_does_not_load_is_named_with_its_line(starter, changes, message):
    with pytest.raises(UsageError, match=message):
        load_family(edit(starter, changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({DRAW: "asked = stock['none']"}, ": KeyError: 'none'"),
        ({"return Stock(": "Stock("}, "gives NoneType, not a trainsmith.Task"),
        ({"variant: int, level: Level": "variant: int"}, "a function of a variant and a level"),
    ],
)
def test_a_mistake_in_a_family_is_a_message_and_no_traceback(starter, capsys, changes, message):
    assert main(["task", "--family", edit(starter, changes)]) == 2
    assert message in capsys.readouterr().err


def test_a_run_keeps_its_copy_when_the_file_changes_or_goes(starter, home):
    config = starter.with_name("run.toml")
    config.write_text('tasks.families = ["stock.py", "ledger"]')
    run = create_or_resume(home.store, read_settings(config, []), "a")
    name = run.config.tasks.families[0]
    assert (
        name.startswith("stock@")
        and run.config.tasks.families == load_config(config).tasks.families
    )
    edit(starter, {"How many": "Count the"})
    with pytest.raises(UsageError, match=r"other settings: tasks\.families"):
        create_or_resume(home.store, read_settings(config, []), "a")
    starter.unlink()
    code = "import trainsmith as t; print(t.open_run('a').step(0)[0].assignment.task.tools[0].name)"
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert other.stdout.strip() == run.step(0)[0].assignment.task.tools[0].name, other.stderr


def test_a_workflows_input_cannot_have_a_file_run(starter, home, capsys):
    witness = starter.with_name("ran")
    edit(starter, {"import random": f"import random; open({str(witness)!r}, 'w').close()"})
    for name in (str(starter), f"../{starter.stem}@0123456789"):
        with pytest.raises(UsageError, match=r"family add|no family"):
            create_or_resume(home.store, {"tasks": {"families": [name]}}, "a")
    assert not witness.exists()
    assert main(["family", "add", str(starter)]) == 0
    assert resolve({"tasks.families": [capsys.readouterr().out.strip()]}) and witness.exists()


def test_a_family_is_found_by_its_entry_point(starter, monkeypatch):
    info = starter.parent / "stock-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stock\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[trainsmith.families]\nshelves = stock:family\nbroken = stock:none\n"
    )
    monkeypatch.syspath_prepend(str(starter.parent))
    assert load_family("shelves").task(0, "small").tools[0].name == "stock"
    with pytest.raises(UsageError, match="the entry point for 'broken' does not load"):
        load_family("broken")


def test_fresh_and_practice_items_are_none_of_the_hidden_ones():
    # The smallest space of questions and answers, where they would often meet by chance.
    config = resolve({"seed": 1})
    hidden, fresh = (eval_set_for(config, "triage", 0, edition) for edition in (0, FRESH))
    used = {(item.question, item.answer) for item in hidden.items}
    others = [*fresh.items, *hidden.practice_items(5, 200)]
    assert len(others) == 400 and not used & {(item.question, item.answer) for item in others}
