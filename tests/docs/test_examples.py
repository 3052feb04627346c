"""Runs the manual's examples."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.command_line import parse
from tests.support.manual import PAGES, ROOT, blocks, commands, named_files, page_text
from trainsmith import RunConfig, check_family, check_job, load_config, load_family
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.files import template_files
from trainsmith.sandbox.folders import INSTRUCTIONS
from trainsmith.utils.toml import flatten
from trainsmith_cli.main import main

SETTINGS = flatten(RunConfig().model_dump())
# These need no key and no server, and train nothing.
QUICK = {"status", "report", "episodes", "show", "rescore", "checkpoints", "export", "allow"}
QUICK |= {"plan", "family", "task", "render"}
# Except of a run that only a walk-through makes, or of a server's queues.
NOT_HERE = {"pilot", "rehearsal", "--queues"}


def quick(text):
    return [line for line in commands(text) if line[0] in QUICK and NOT_HERE.isdisjoint(line)]


def pages_with(examples):
    pages = [page for page in PAGES if examples(page.read_text())]
    return pytest.mark.parametrize(
        "text", [page.read_text() for page in pages], ids=[page.stem for page in pages]
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch, home):
    """A working folder with the example data, and every file that the manual spells out."""
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    for page in PAGES:
        for name, content in named_files(page.read_text()).items():
            (folder / name).write_text(content)
    monkeypatch.chdir(folder)
    return folder


@pages_with(commands)
def test_commands_parse_and_set_real_keys(text):
    for line in commands(text):
        if line == ["--help"]:
            continue
        overrides = getattr(parse(line), "overrides", None) or []
        assert len(overrides) == line.count("--set"), line
        assert {override.partition("=")[0] for override in overrides} <= SETTINGS.keys(), line


@pages_with(quick)
def test_quick_commands_succeed(text, checkout, nano, capsys):
    for line in quick(text):
        assert main(line) == 0, (line, capsys.readouterr())


@pages_with(lambda text: blocks(text, "toml"))
def test_toml_examples_load(text, checkout):
    for example in blocks(text, "toml"):
        path, keys = checkout / "example.toml", tomllib.loads(example)
        path.write_text(example)
        if "sft" in keys:
            assert parse_job_config(example, load_config(None, ["preset=smol"]).job)[1] == []
        elif "questions" in keys:
            assert main(["task", "--family", str(path)]) == 0
        else:
            loaded = flatten(load_config(path).model_dump(mode="json"))
            assert all(loaded[key] == value for key, value in flatten(keys).items() if value != {})


@pytest.mark.parametrize("name", ["weather.py", "short_ledger.py"])
def test_the_example_families_work(name, checkout):
    assert load_family(name).name.startswith(Path(name).stem)
    assert [check for check in check_family(name, variants=1) if not check.passed] == []


@pages_with(lambda text: set(blocks(text, "python")) - set(named_files(text).values()))
def test_python_examples_print_their_result(text, checkout, nano, capsys):
    # The walk-through below serves the real model. Any model's folder shows that the code runs.
    shutil.copytree(ROOT / "trainsmith/models/nano-small", "bikes-model")
    for example in set(blocks(text, "python")) - set(named_files(text).values()):
        exec(example, {})
        assert capsys.readouterr().out


def test_the_example_runs_load_and_the_chain_links_up():
    chain = [load_config(path) for path in sorted(ROOT.glob("docs/examples/chain/*.toml"))]
    links = [(config.start.run, config.start.checkpoint, config.steps) for config in chain]
    assert links == [("", "head", 10), ("pilot-1", 10, 24), ("pilot-2", 24, 20)]
    assert load_config(ROOT / "docs/examples/tinker-trial.toml").agent.policy == "tinker"


def test_the_job_in_the_instructions_is_valid(sandbox):
    _, code, settings, _ = re.findall(
        r"```\w+\n(.*?)```", template_files()[INSTRUCTIONS], re.DOTALL
    )
    job = {"environment.py": code, "config.toml": settings.replace("BASE MODEL", "nano-small")}
    assert check_job(job, sandbox=sandbox).lines() == []


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    return done.stdout


def follow(text):
    return [python("-m", "trainsmith_cli", *line) for line in commands(text)]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_quickstart_ends_with_a_model_that_answers(checkout):
    text = page_text("quickstart")
    follow(text)
    rows = (checkout / "docs/examples/bikes/train.csv").read_text().splitlines()[1:]
    labels = {row.rpartition(",")[2] for row in rows}
    assert python("-c", *blocks(text, "python")).strip() in labels


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_cloud_runs_rehearsal_works(checkout):
    rehearsal = page_text("cloud").partition("Rehearse free")[2].partition("\n### ")[0]
    _, status, comparison = follow(rehearsal)
    assert "finished" in status and "untrained" in comparison


@pytest.mark.slow
def test_a_job_is_written_checked_and_trained(checkout):
    follow(page_text("jobs").partition("\n## ")[0])
    assert (checkout / "my-model/model.safetensors").exists()
