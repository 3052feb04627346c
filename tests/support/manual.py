"""The manual's pages, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page_text(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(text):
    """The arguments of each `trainsmith` line in a shell block."""
    script = "".join(blocks(text, "sh")).replace("\\\n", "")
    lines = re.findall(r"^(?:\w+=\S+ )*trainsmith (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def named_files(text):
    """The examples that open with their file's name, as in `# pilot.toml`."""
    examples = blocks(text, "toml") + blocks(text, "python")
    return {
        found[1]: example
        for example in examples
        if (found := re.match(r"# (\w+\.(?:toml|py))\n", example))
    }
