"""The report, in a real browser."""

import pytest
from playwright.async_api import expect

from tests.support.loopback import DUMMY_KEY, files_with_keys
from tests.support.steps import Stepper
from trainsmith import write_report
from trainsmith.results.report import Report
from trainsmith_cli.main import main

MARKUP = "</script><img src=x onerror=alert(1)><a href='http://127.0.0.1:9'>a link</a><!--"
TRACE = "([chart, name]) => document.querySelectorAll('#charts .plot')[chart].data"
TRACE += ".filter((trace) => trace.name === name).map(({x, y}) => [x, y])[0]"
# For each chart, the boxes that its toolbar overlaps.
COVERED = """() => [...document.querySelectorAll(".plot")].map((plot) => {
  const bar = plot.querySelector(".modebar").getBoundingClientRect();
  const parts = ".nsewdrag, .legend, .g-xtitle, .ytick, .y2tick, h2, h3, small";
  return [...plot.parentElement.querySelectorAll(parts)].filter((part) => {
    const box = part.getBoundingClientRect();
    return !bar.height || (box.left < bar.right && bar.left < box.right
      && box.top < bar.bottom && bar.top < box.bottom);
  }).map((part) => part.getAttribute("class") ?? part.tagName);
})"""


async def test_it_draws_offline_and_an_episode_opens_with_its_markup_as_text(nano, tab, tmp_path):
    failed, trained = nano.step(0)[1:3]
    applied = failed.turn(0).applied
    applied.write(applied.read().model_copy(update={"text": f"{MARKUP}\u202e"}))
    hostile = {"outcome": "job_failed", "cause": MARKUP, "base_model": MARKUP}
    failed.result.write(failed.result.read().model_copy(update=hostile))
    path = tmp_path / "a report.html"
    assert main(["report", "nano", f"--out={path}"]) == 0

    page = tab.page
    await page.context.set_offline(True)
    await tab.open_report(path)
    await expect(page.locator("#charts .plot .cartesianlayer")).to_have_count(8)
    rewards = [result.reward for result in nano.episodes()]
    assert await page.evaluate(TRACE, [0, "reward"]) == [[0], [pytest.approx(sum(rewards) / 4)]]
    unchanged = await page.evaluate(TRACE, [0, "a job that changes nothing"])
    assert unchanged == [[0], [pytest.approx(0.68, abs=1e-3)]]

    await page.locator("#episodes").get_by_text(trained.assignment.id).click()
    dialog = page.locator("dialog")
    for words in ("def load_environment", "The job passed.", "agent, turn 1", "x quality"):
        await expect(dialog).to_contain_text(words)
    await expect(dialog.locator(".point")).to_have_count(
        len(trained.round(0).training.read().curve)
    )
    link = "http://127.0.0.1:8233/namespaces/default/workflows/nano%2Fs000-g00-e02"
    await expect(dialog.get_by_role("link")).to_have_attribute("href", link)
    await page.keyboard.press("Escape")

    await page.get_by_label("outcome").select_option("job_failed")
    await page.locator("#episodes button").click()
    await expect(dialog).to_contain_text(f"{MARKUP}\\u{{202e}}")
    await expect(page.locator("#runs")).to_contain_text(MARKUP)
    await expect(page.locator("img, svg a")).to_have_count(0)
    assert (tab.complaints, tab.requests) == ([], [path.as_uri()])


@pytest.mark.parametrize("width", [1440, 360])
async def test_no_toolbar_covers_a_plot_area_a_legend_or_a_title(nano, tab, tmp_path, width):
    page = tab.page
    await page.set_viewport_size({"width": width, "height": 860})
    await tab.open_report(write_report(nano, tmp_path / "report.html"))
    assert await page.evaluate(COVERED) == [[]] * 7

    await page.locator("#episodes").get_by_text("s000-g00-e02").click()
    await expect(page.locator("dialog .modebar")).to_have_count(1)
    assert (await page.evaluate(COVERED))[7:] == [[]]


async def test_a_chain_is_one_curve_and_a_live_page_takes_up_new_steps(home, tab, tmp_path):
    first = Stepper(home, "first")
    for rewards in ([0, 0.2], [None, 0.4], [0.9, 1]):
        first.step(rewards)
    later = Stepper(home, "later", {"start.run": "first", "start.checkpoint": 2})
    later.step([0.5, 0.7])
    (report := Report(later.run)).write(
        path := tmp_path / "r.html", "http://127.0.0.1:9", live=True
    )

    page = tab.page
    await page.clock.install()
    await tab.open_report(path)
    assert await page.evaluate(TRACE, [0, "reward"]) == [[0, 1, 2], pytest.approx([0.1, 0.4, 0.6])]
    await expect(page.locator("#runs section").first).to_contain_text("4 episodes: 1 infra_failed")
    await expect(page.locator("#runs section").last).to_contain_text("Nothing.")

    later.step([0.8, 0.8])
    report.write(path, "http://127.0.0.1:9", live=True)
    await page.clock.fast_forward(31_000)
    await expect(page.locator("#state")).to_contain_text("running, 2 of 9", timeout=60_000)
    assert tab.complaints == []


def test_the_search_for_keys_looks_inside_a_reports_transcripts(nano, tmp_path):
    applied = nano.step(0)[0].turn(0).applied
    assert files_with_keys(write_report(nano, tmp_path / "out/clean.html").parent) == []
    applied.write(applied.read().model_copy(update={"text": DUMMY_KEY}))
    assert [write_report(nano, tmp_path / "out/r.html")] == files_with_keys(tmp_path / "out")
