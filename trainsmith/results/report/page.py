"""Puts the data, our scripts and plotly.js into one page that may load nothing else."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from string import Template

from trainsmith.errors import TrainsmithError
from trainsmith.results.study.findings import Json

_HERE = Path(__file__).parent
_OUR_SCRIPTS = ("page", "charts", "episodes", "start")
# plotly.js makes an Error as it loads. To give that a host, Chromium parses it three more times.
_WITHOUT_STACKS = "Error.stackTraceLimit = undefined;\n{}\n;Error.stackTraceLimit = 10;"


def page(title: str, data: Json, details: Sequence[str]) -> str:
    """The report's HTML. `details` has each step's packed transcripts."""
    scripts, hashes = _scripts()
    return Template(_text(_HERE / "page.html")).substitute(
        title=html.escape(title),
        hashes=hashes,
        style=_text(_HERE / "page.css"),
        # Or `</script>` in a cause would end the block.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        scripts=scripts,
        details="\n".join(f'<script type="text/plain">{block}</script>' for block in details),
    )


@cache
def _scripts() -> tuple[str, str]:
    """The script tags, and their hashes: the page's policy lets no other script run."""
    # Found, not imported: only its JavaScript is used.
    plotly = find_spec("plotly")
    if plotly is None or plotly.origin is None:
        raise TrainsmithError("the report needs the package plotly")
    bundle = Path(plotly.origin).parent / "package_data/plotly.min.js"
    library = _WITHOUT_STACKS.format(_text(bundle))
    ours = "\n".join(_text(_HERE / f"{name}.js") for name in _OUR_SCRIPTS)
    digests = (hashlib.sha256(script.encode()).digest() for script in (library, ours))
    hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return f"<script>{library}</script>\n<script>{ours}</script>", hashes


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
