import subprocess
import sys

import pytest

from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import AppliedTurn
from trainsmith_cli.main import main


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("run --set stpes=3", "Did you mean steps?"),
        ("run --set steps", "key=value"),
        ("run --steps 0", "steps: "),
        ("run --preset huge", "no preset named 'huge'"),
        ("run --name ../x", "name: "),
        ("run missing.toml", "cannot read missing.toml"),
        ("status nobody", "no run named 'nobody'"),
        ("episodes ../..", "no run named"),
        ("check missing", "missing is not a folder"),
        ("task --family chess", "installed: calc_chain, dispatch"),
        ("task --family calc_chain --variant -1", "counts from 0"),
    ],
)
def test_a_mistake_exits_2_names_its_cause_and_stores_nothing(home, capsys, arguments, named):
    assert main(arguments.split()) == 2
    assert named in capsys.readouterr().err
    assert home.store.children("runs") == []


def test_show_prints_what_the_agent_wrote_as_text(home, capsys):
    episode = create_or_resume(home.store, {}, "a").episode("s000-g00-e00")
    text = "\x1b]0;title\x07\r\n== result\n\u202e"
    turn = AppliedTurn(text=text, replies=[], files={"a.py": text}, submitted=False)
    episode.turn(0).applied.write(turn)
    assert main(["show", "a", "s000-g00-e00"]) == 0
    shown = capsys.readouterr().out
    assert shown.replace("\n", "").isprintable()
    assert shown.splitlines().count("== result") == 1
    assert main(["show", "a", "s000-g00-e01"]) == main(["show", "a", "first"]) == 2


def test_a_damaged_record_is_named(home, capsys):
    home.store.put("runs/a/run.json", b"{")
    assert main(["status", "a"]) == 1
    assert "runs/a/run.json is damaged" in capsys.readouterr().err


def test_reading_a_run_loads_nothing_heavy():
    code = (
        "import sys; from trainsmith_cli.results import episodes, show, status;"
        "print(*{'torch', 'transformers', 'verifiers', 'temporalio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


@pytest.mark.parametrize(
    "line",
    ["report nano --out --help", "teach sft --out --json", "family new a --test --questions=a.csv"],
)
def test_an_option_is_not_taken_as_the_value_of_another(line, capsys):
    assert main(line.split()) == 2
    assert "requires an argument" in capsys.readouterr().err
