"""Holds the manual's tables and links to the code."""

import argparse
import re
import shlex
import tomllib
from collections import ChainMap
from pathlib import Path

import pytest

from trainsmith import RewardConfig, RunConfig, check_job, episode_reward, load_config
from trainsmith.jobs.files import template_files
from trainsmith.loop.authority import OPERATOR_KEYS
from trainsmith.loop.setup import CHANGEABLE
from trainsmith.sandbox.folders import INSTRUCTIONS
from trainsmith.settings import resolve
from trainsmith.utils.toml import flatten
from trainsmith_cli.parser import build_parser
from workers.queues import SLOTS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_has_every_key_with_its_default():
    row = r"^\| `([\w.]+)`([ †‡]*) \|(?: `(.+?)`)? \|"
    rows = re.findall(row, (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    listed = {key: tomllib.loads(f"v = {text}")["v"] if text else None for key, _, text in rows}
    assert listed == flatten(RunConfig().model_dump(mode="json"))
    assert {key for key, mark, _ in rows if "†" in mark} == set(CHANGEABLE)
    assert {key for key, mark, _ in rows if "‡" in mark} == OPERATOR_KEYS


def options_by_command(parser, name=""):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found = (options_by_command(each, f"{name} {n}") for n, each in action.choices.items())
            return dict(ChainMap(*found))
    flags = {flag for action in parser._actions for flag in action.option_strings}
    return {name.strip(): flags - {"-h", "--help"}}


def test_the_commands_page_has_every_command_with_its_options():
    page = (ROOT / "docs/commands.md").read_text().partition("\n## ")[0]
    own, _, shared = page.partition("| Shared option |")
    rows = re.findall(r"^\| `((?:family )?\w+)(.*?)` \|", own, re.MULTILINE)
    listed = {name: set(re.findall(r"--[\w-]+", rest)) for name, rest in rows}
    for options, names in re.findall(r"^\| (.*) \| (`.*`) \|$", shared, re.MULTILINE):
        for name in re.findall(r"`(.+?)`", names):
            listed[name] |= set(re.findall(r"--[\w-]+", options))
    assert listed == options_by_command(build_parser())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_commands_parse(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", ""), re.DOTALL):
        for line in re.findall(r"^(?:\w+=\S+ )*trainsmith ([^>|&\n]*)", block, re.MULTILINE):
            assert build_parser().parse_args(shlex.split(line, comments=True)).command


def test_the_operations_page_has_each_queues_concurrency():
    rows = re.findall(r"^\| (`.*`) \| (\d+) \|", (ROOT / "docs/operations.md").read_text(), re.M)
    assert {q: int(slots) for names, slots in rows for q in re.findall(r"`(.+?)`", names)} == SLOTS


@pytest.mark.parametrize("preset", ["smol", "cloud"])
def test_a_preset_is_as_listed(preset):
    section = (ROOT / "docs/config.md").read_text().partition(f"## The {preset} preset")[2]
    listed = tomllib.loads(section.partition("```toml")[2].partition("```")[0])
    assert resolve(listed).model_copy(update={"preset": preset}) == resolve({"preset": preset})


def test_the_cloud_preset_is_the_published_experiments():
    cloud = resolve({"preset": "cloud"})
    agent, tasks = cloud.agent, cloud.tasks
    assert (agent.lora_rank, agent.lr, tasks.group_size, tasks.per_step) == (8, 4e-5, 8, 5)


def test_the_example_runs_load_and_the_chain_links_up():
    chain = [load_config(path) for path in sorted(ROOT.glob("docs/examples/chain/*.toml"))]
    links = [(config.start.run, config.start.checkpoint, config.steps) for config in chain]
    assert links == [("", "head", 10), ("pilot-1", 10, 24), ("pilot-2", 24, 20)]
    assert load_config(ROOT / "docs/examples/tinker-trial.toml").agent.policy == "tinker"


def test_the_job_in_the_instructions_is_valid(sandbox):
    _, code, settings = re.findall(r"```\w+\n(.*?)```", template_files()[INSTRUCTIONS], re.DOTALL)
    job = {"environment.py": code, "config.toml": settings.replace("BASE MODEL", "nano-small")}
    assert check_job(job, sandbox=sandbox).lines() == []


def test_the_worked_rewards_are_right():
    row = r"^\| [\w ]+ \| (\d) \| ([\d.]+|-) \| ([\d.]+) \|$"
    rows = re.findall(row, (ROOT / "docs/reward.md").read_text(), re.MULTILINE)
    assert len(rows) == 5
    for attempts, post, reward in rows:
        outcome, post = ("job_failed", None) if post == "-" else ("trained", float(post))
        given = {"attempts": int(attempts), "post": post, "best_pre": 0.4, "budget_used": 0.1}
        assert f"{episode_reward(RewardConfig(), outcome, **given).reward:.3f}" == reward


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
