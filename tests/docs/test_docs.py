"""Checks the manual's tables, names and links against the code."""

import re
import tomllib

import pytest

from recipes.reference import regenerate
from tests.support.manual import PAGES, ROOT, blocks, page_text
from trainsmith import RewardConfig, RunConfig, episode_reward
from trainsmith.loop.authority import OPERATOR_KEYS
from trainsmith.loop.setup import CHANGEABLE
from trainsmith.settings import resolve
from trainsmith.utils.toml import flatten
from workers.queues import SLOTS

SETTINGS = flatten(RunConfig().model_dump(mode="json"))
SOURCE = ("trainsmith", "trainsmith_cli", "workflows", "activities", "workers", "families")
SOURCE += ("template", "deploy", "recipes", "benchmarks", "tests")
STORED = ROOT / "tests/stored"
TEXT = {".py", ".md", ".toml", ".yaml", ".example", ".html", ".js"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def test_the_reference_is_up_to_date():
    assert page_text("reference") == regenerate(page_text("reference")), "run `make docs`"


def test_the_reference_has_every_key_with_its_default_and_marks():
    row = r"^\| `([\w.]+)`([ †‡]*) \| (?:`(.+?)`)? \|"
    section = page_text("reference").partition("\n## Settings")[2].partition("\n## ")[0]
    rows = re.findall(row, section, re.MULTILINE)
    listed = {key: tomllib.loads(f"v = {text}")["v"] if text else None for key, _, text in rows}
    assert listed == SETTINGS
    assert {key for key, mark, _ in rows if "†" in mark} == set(CHANGEABLE)
    assert {key for key, mark, _ in rows if "‡" in mark} == OPERATOR_KEYS


@pytest.mark.parametrize("preset", ["smol", "cloud"])
def test_a_preset_is_as_listed(preset):
    section = page_text("reference").partition(f"## The {preset} preset")[2]
    listed = tomllib.loads(blocks(section, "toml")[0])
    assert resolve(listed).model_copy(update={"preset": preset}) == resolve({"preset": preset})


def test_the_cloud_preset_is_the_published_experiments():
    cloud = resolve({"preset": "cloud"})
    agent, tasks = cloud.agent, cloud.tasks
    assert (agent.lora_rank, agent.lr, tasks.group_size, tasks.per_step) == (8, 4e-5, 8, 5)


def test_the_operations_page_has_each_queues_concurrency():
    rows = re.findall(r"^\| (`.*`) \| (\d+) \|", page_text("operations"), re.MULTILINE)
    assert {q: int(slots) for names, slots in rows for q in re.findall(r"`(.+?)`", names)} == SLOTS


def test_the_worked_rewards_are_right():
    row = r"^\| [\w ]+ \| (\d) \| ([\d.]+|-) \| ([\d.]+) \|$"
    rows = re.findall(row, page_text("concepts"), re.MULTILINE)
    assert len(rows) == 5
    for attempts, post, reward in rows:
        outcome, post = ("job_failed", None) if post == "-" else ("trained", float(post))
        given = {"attempts": int(attempts), "post": post, "best_pre": 0.4, "budget_used": 0.1}
        assert f"{episode_reward(RewardConfig(), outcome, **given).reward:.3f}" == reward


def test_the_settings_named_in_prose_exist():
    sections = "|".join({key.partition(".")[0] for key in SETTINGS if "." in key})
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(rf"`((?:{sections})\.(?!py`)\w+)[` ]", manual))
    assert named - {"budget.reserve", "budget.settle"} == {key for key in SETTINGS if "." in key}


def test_the_source_paths_named_in_prose_exist():
    folders = "|".join(SOURCE)
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(rf"`((?:{folders})/[\w/.]*)`", manual))
    assert named and {path for path in named if not (ROOT / path).exists()} == set()


def test_the_map_of_the_library_is_in_the_order_of_its_import_rule():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (layers,) = (
        contract["layers"]
        for contract in project["tool"]["importlinter"]["contracts"]
        if contract.get("containers") == ["trainsmith"]
    )
    section = page_text("architecture").partition("## The code")[2]
    assert re.findall(r"^  (\w+)(?:/|\.py) ", section, re.MULTILINE) == layers


def test_the_pages_that_other_files_name_exist():
    files = [ROOT / "pyproject.toml", ROOT / "CHANGELOG.md", *ROOT.glob("docs/examples/*/*.toml")]
    for folder in SOURCE:
        found = (ROOT / folder).rglob("*")
        # What an earlier release stored is never edited.
        files += (file for file in found if file.suffix in TEXT and STORED not in file.parents)
    named = {page for file in files for page in re.findall(r"docs/[a-z-]+\.md", file.read_text())}
    assert named and {page for page in named if not (ROOT / page).exists()} == set()


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
