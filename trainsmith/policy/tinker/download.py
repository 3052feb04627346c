"""Fetches an exported adapter from its signed links."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import httpx

from trainsmith.errors import TrainsmithError
from trainsmith.models.loading import ADAPTER, ADAPTER_CONFIG

_TIMEOUT_SECONDS = 120


def download(links: Mapping[str, str], folder: Path) -> None:
    """Only the two files that we know, so that no name from a server becomes a path."""
    by_name = {PurePosixPath(name).name: link for name, link in links.items()}
    for name in (ADAPTER_CONFIG, ADAPTER):
        if name not in by_name:
            raise TrainsmithError(f"Tinker's export has no {name}, only {sorted(links)!s:.300}")
        try:
            with (
                httpx.stream(
                    "GET", by_name[name], follow_redirects=True, timeout=_TIMEOUT_SECONDS
                ) as response,
                (folder / name).open("wb") as file,
            ):
                file.writelines(response.raise_for_status().iter_bytes())
        except httpx.HTTPError as error:
            # The error's own text has the link, which lets anyone download the weights.
            why = (
                error.response.status_code
                if isinstance(error, httpx.HTTPStatusError)
                else type(error).__name__
            )
            raise TrainsmithError(f"cannot download {name} from Tinker ({why})") from None
