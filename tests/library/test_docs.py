"""Holds the manual's tables and links to the code."""

import re
import tomllib
from pathlib import Path

import pytest

from trainsmith import RewardConfig, RunConfig, episode_reward
from trainsmith.run_setup import CHANGEABLE
from trainsmith.toml_text import flatten

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_has_every_key_with_its_default():
    row = r"^\| `([\w.]+)`( †)? \|(?: `(.+?)`)? \|"
    rows = re.findall(row, (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    listed = {key: tomllib.loads(f"v = {text}")["v"] if text else None for key, _, text in rows}
    assert listed == flatten(RunConfig().model_dump(mode="json"))
    assert {key for key, mark, _ in rows if mark} == set(CHANGEABLE)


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
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
