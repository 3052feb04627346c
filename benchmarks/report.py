"""Builds and opens a report of 54 steps of 40 episodes, and times `--help`.

Each time is the median of three on 2 x86-64 cores. A report is open once a headless Chromium with
no network has drawn every chart. With the nano agent's transcripts it has 6 MB, is built in 5.2 s
and opens in 2.4 s. With 2,500 random words in every turn it has 78 MB, and takes 12.3 s and 2.5 s.
"""

import argparse
import asyncio
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from tests.support.browser import new_tab
from tests.support.command import trainsmith
from trainsmith.billing.pool_use import take_reading
from trainsmith.runs.run import Run, open_run, record_slot

STEPS, TRIES = 54, 3
# About what a large agent writes in an episode.
LONG_TURN_WORDS = 2500


def main() -> None:
    """Print the median of each time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="one with a run `nano`; default: run one step")
    given = parser.parse_args().home
    with tempfile.TemporaryDirectory() as folder:
        home, page = Path(folder), Path(folder, "report.html")
        if given:
            shutil.copytree(given / "store", home / "store")
        else:
            trainsmith(home, "run", "--seed=1", "--steps=1").check_returncode()
        _say("--help", _timed(lambda: trainsmith(home, "--help").check_returncode()))
        run = _lengthen(open_run("nano", home))
        for label in ("as the nano agent wrote them", "with long turns"):
            if label == "with long turns":
                _pad(run)
            build = _timed(
                lambda: trainsmith(home, "report", "nano", f"--out={page}").check_returncode()
            )
            print(f"{len(run.episodes()):,} episodes, {label}: {page.stat().st_size / 1e6:.1f} MB")
            _say("build", build)
            _say("open", median(asyncio.run(_open(page)) for _ in range(TRIES)))


def _lengthen(run: Run) -> Run:
    """Each further step is a copy of a real one. Only the report ever reads them."""
    real, slot = run.steps_done, record_slot(run.store, run.name)
    slot.write(
        slot.read().model_copy(update={"config": run.config.model_copy(update={"steps": STEPS})})
    )
    run = Run(run.store, run.name)
    for step in range(real, STEPS):
        take_reading(run, step, "opened")
        for source, copy in zip(run.step(step % real), run.step(step), strict=True):
            shutil.copytree(run.store.url(source.folder), run.store.url(copy.folder))
            placed = {"id": copy.assignment.id, "step": step}
            copy.result.write(source.result.read().model_copy(update=placed))
        run.update(step).write(run.update(step % real).read())
        take_reading(run, step, "closed")
    return run


def _pad(run: Run) -> None:
    """Words of the manual in a random order, which compress less well than real text."""
    manual = (Path(__file__).parents[1] / "docs").glob("*.md")
    words = re.findall(r"\S+", " ".join(page.read_text() for page in sorted(manual)))
    draw = random.Random(0)
    for episode in (each for step in range(STEPS) for each in run.step(step)):
        for number, turn in enumerate(episode.turns()):
            text = " ".join(draw.choices(words, k=LONG_TURN_WORDS))
            episode.turn(number).applied.write(turn.applied.model_copy(update={"text": text}))


async def _open(page: Path) -> float:
    async with new_tab(offline=True) as tab:
        seconds = await tab.open_report(page)
        await tab.page.locator("#episodes button").first.click()
        await tab.page.get_by_role("heading", name="Transcript").wait_for()
    if tab.complaints:
        raise RuntimeError(tab.complaints)
    return seconds


def _timed(work: Callable[[], None]) -> float:
    times = []
    for _ in range(TRIES):
        began = time.monotonic()
        work()
        times.append(time.monotonic() - began)
    return median(times)


def _say(name: str, seconds: float) -> None:
    print(f"  {name}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
