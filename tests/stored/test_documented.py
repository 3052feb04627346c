"""What the docs of commit 9fa07f4 promised still works, or CHANGELOG.md names it."""

import json
import pkgutil
import re
import shlex
import time
import tomllib
from contextlib import suppress

import pytest

import trainsmith
from tests.stored.homes import HERE, OLD, unpack_paid_run
from tests.support.command import started
from tests.support.command_line import parse
from tests.support.fake_runpod import A40, A6000
from trainsmith.loop.setup import create_or_resume
from trainsmith.runs.records import Wait
from trainsmith.settings import resolve
from trainsmith.utils.toml import flatten
from trainsmith_cli.main import main

ROOT = HERE.parents[1]
DOCUMENTED = tomllib.loads((OLD / "documented.toml").read_text())


def unexplained(names):
    """Those that no code span of the changelog names."""
    spans = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "CHANGELOG.md").read_text()))
    return sorted(set(names) - set(re.findall(r"[\w.-]+", spans)))


@pytest.mark.parametrize("line", DOCUMENTED["commands"])
def test_a_command_takes_its_options(line):
    assert line.startswith(parse(shlex.split(line)).command)


def test_every_setting_is_taken_and_has_its_default():
    documented, today = (
        flatten(DOCUMENTED["settings"]),
        flatten(resolve({}).model_dump(mode="json")),
    )
    documented |= dict.fromkeys(DOCUMENTED["settings_without_default"].split())
    changed = {key for key, value in documented.items() if today.get(key, "gone") != value}
    assert unexplained(changed) == []
    assert resolve({key: documented[key] for key in documented.keys() - changed}) == resolve({})


def test_every_variable_is_read_and_every_make_target_exists():
    folders = ("trainsmith", "trainsmith_cli", "workers", "deploy", "tests")
    files = (p for folder in folders for p in (ROOT / folder).rglob("*") if HERE not in p.parents)
    code = "".join(path.read_text() for path in files if path.suffix in {".py", ".yaml"})
    assert unexplained(set(DOCUMENTED["variables"].split()) - set(re.findall(r"\w+", code))) == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert unexplained(set(DOCUMENTED["make_targets"].split()) - set(targets)) == []


def test_every_python_name_is_there():
    def exists(name):
        # Programs are looked for and not imported, which for some would take seconds.
        if (path := ROOT / name.replace(".", "/")).with_suffix(".py").exists() or path.is_dir():
            return True
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(name) is not None
        return False

    assert unexplained(name for name in DOCUMENTED["python"].split() if not exists(name)) == []


def test_the_python_example_runs(nano, tmp_path):
    best = max(nano.episodes(), key=lambda episode: episode.reward or 0)
    assert (nano.state, nano.steps_done, best.id[:4], best.post > 0) == (
        "finished",
        1,
        "s000",
        True,
    )
    assert trainsmith.export_adapter(nano, str(tmp_path / "export")).is_dir()
    assert trainsmith.write_report(nano, str(tmp_path / "nano.html")).is_file()


def test_a_file_of_questions_takes_its_keys(home, tmp_path):
    rows = "".join(f"What is half of {2 * n + 1}?;{n},5\n" for n in range(100))
    (tmp_path / "halves.csv").write_text(f"Ask;Say\n{rows}")
    values = ("Halve it.", "halves.csv", "ask", "say", "ending", True, False)
    keys = zip(DOCUMENTED["family_keys"].split(), values, strict=True)
    (file := tmp_path / "halves.toml").write_text(
        "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys)
    )
    assert main(["task", f"--family={file}"]) == 0


def has(value, path):
    if not path:
        return True
    if path[0] == "*":
        items = value.values() if isinstance(value, dict) else value or ()
        return any(has(item, path[1:]) for item in items)
    return isinstance(value, dict) and path[0] in value and has(value[path[0]], path[1:])


@pytest.fixture
def lost_fields(capsys):
    """The documented fields that the first line of a command's JSON lacks."""

    def run(kind, line, statuses=(0,)):
        capsys.readouterr()
        assert main([*shlex.split(line), "--json"]) in statuses
        first = json.loads(capsys.readouterr().out.splitlines()[0])
        fields = DOCUMENTED["json"][kind].split()
        return unexplained(field for field in fields if not has(first, field.split(".")))

    return run


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("status", "status nano"),
        ("episodes", "episodes nano"),
        ("checkpoints", "checkpoints nano"),
        ("rescore", "rescore nano --set reward.speed_weight=0"),
        # The example of a family of one's own.
        ("family check", f"family check {shlex.quote(str(OLD / 'weather.py'))} --variants 2"),
    ],
)
def test_the_json_of_the_old_home(nano, lost_fields, kind, line):
    assert lost_fields(kind, line) == []


def test_the_json_of_a_run_that_waits(nano, home, lost_fields):
    run = create_or_resume(home.store, {"start.run": "nano", "agent.lora_rank": 2}, "next")
    run.waits.new_slot().write(Wait(provider="Tinker", since=time.time() - 99, seen=time.time()))
    assert lost_fields("status of a waiting run", "status next") == []


def test_the_json_of_an_invalid_job(home, tmp_path, lost_fields):
    (job := tmp_path / "job").mkdir()
    (job / "config.toml").write_text("[")
    assert lost_fields("check", f"check {job}", statuses=(1,)) == []


def test_the_json_of_rented_pods(home, runpod, lost_fields):
    runpod.prices = {A40: 0.4, A6000: 0.5}
    unpack_paid_run(home, runpod)
    assert lost_fields("pods", "pods") == lost_fields("plan", "plan --preset cloud") == []


@pytest.mark.slow
def test_the_json_of_commands_that_train(nano, home, tmp_path, lost_fields):
    small = "--seed 2 --set eval.items=10 --family calc_chain"
    assert main(["show", "nano", "s000-g00-e00", f"--files={tmp_path / 'job'}"]) == 0
    with started(home.path, "up") as up:
        up.wait_until(lambda: "Ctrl-C stops" in up.output)
        for kind, line in {
            "status --queues": "status --queues",
            "train": f"train {tmp_path / 'job'} --like nano s000-g00-e00",
            "baseline": f"baseline --variants 1 {small}",
            "eval": f"eval nano --tasks 2 --against unchanged {small}",
            # It exits 1 if its model is no better than an untrained one.
            "teach": f"teach nano --attempts 2 --out {tmp_path / 'model'} {small}",
        }.items():
            assert lost_fields(kind, line, statuses=(0, 1)) == [], kind
