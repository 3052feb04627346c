"""Headless Chromium, from PATH, that can reach loopback and nothing else."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from playwright.async_api import Page, async_playwright

_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)


@dataclass
class Tab:
    """`complaints` are the console's errors and warnings, and uncaught exceptions."""

    page: Page
    complaints: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)

    async def open_report(self, path: Path) -> float:
        """The seconds from the start of loading until every chart is drawn."""
        await self.page.goto(path.as_uri())
        drawn = await self.page.locator("body[data-drawn]").get_attribute("data-drawn")
        return float(drawn or "nan") / 1000


@asynccontextmanager
async def new_tab(offline: bool = False) -> AsyncIterator[Tab]:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium(), args=_FLAGS)
        page = await browser.new_page(viewport={"width": 1280, "height": 860}, offline=offline)
        page.set_default_timeout(60_000)
        tab = Tab(page)
        page.on("console", lambda said: tab.complaints.extend([said.text] * _is_bad(said.type)))
        page.on("pageerror", lambda error: tab.complaints.append(str(error)))
        page.on("request", lambda request: tab.requests.append(request.url))
        try:
            yield tab
        finally:
            await browser.close()


def _is_bad(kind: str) -> bool:
    return kind in {"error", "warning"}
