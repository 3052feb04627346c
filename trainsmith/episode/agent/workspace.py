"""The agent's files. They live in memory, so no path can reach the disk."""

from trainsmith.config import AgentConfig
from trainsmith.sandbox.folders import clean_path
from trainsmith.types import JobFiles

# In characters. Between these, a page takes about a thirtieth of the context.
_SHORTEST_PAGE, _LONGEST_PAGE = 3000, 20_000


class Workspace:
    """The files of a job, with a method for each of the agent's file tools.

    Each refusal is a ValueError whose message is written for the agent. `given` are the task's own
    files, which can be read a page at a time and never changed.
    """

    def __init__(self, files: JobFiles, limits: AgentConfig, given: JobFiles | None = None) -> None:
        self.files = dict(files)
        self._limits, self._given = limits, given or {}
        self._page_length = min(max(_SHORTEST_PAGE, limits.max_context_tokens // 10), _LONGEST_PAGE)

    def list_files(self) -> str:
        """Return the files' names, one on each line."""
        return "\n".join(self._names)

    def read_file(self, path: str, page: int | None = None) -> str:
        """Return a file's text, or one page of it."""
        if (name := clean_path(path)) in self._given:
            return _page(self._given[name], 1 if page is None else page, self._page_length)
        if name not in self.files:
            raise ValueError(f"there is no {name}; the files are {', '.join(self._names)}")
        return (
            self.files[name] if page is None else _page(self.files[name], page, self._page_length)
        )

    def write_file(self, path: str, content: str) -> str:
        """Create or replace a file, within the workspace's limits."""
        name = self._writable(path)
        try:
            size = len(content.encode())
        except UnicodeEncodeError:
            raise ValueError("the text has half of a surrogate pair, so it is not UTF-8") from None
        self._check_size(size)
        if name not in self.files and len(self.files) >= self._limits.max_files:
            raise ValueError(f"the workspace holds at most {self._limits.max_files} files")
        for other in self._names:
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise ValueError(f"{name} clashes with {other}: one name for a file and a folder")
        self.files[name] = content
        return f"Wrote {name}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the one place in a file that has `old`."""
        text = self.read_file(self._writable(path))
        if not old:
            raise ValueError("old is empty; use write_file to replace the whole file")
        first = text.find(old)
        if first < 0:
            raise ValueError("old does not appear in the file; copy it exactly, with its spaces")
        if text.find(old, first + 1) >= 0:
            raise ValueError("old appears more than once; include more of the text around it")
        self.write_file(path, text.replace(old, new))
        return f"Edited {clean_path(path)}."

    @property
    def _names(self) -> list[str]:
        return sorted({*self.files, *self._given})

    def _writable(self, path: str) -> str:
        if (name := clean_path(path)) in self._given:
            raise ValueError(f"{name} belongs to the task; put what you add in a file of your own")
        return name

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.max_file_bytes):
            raise ValueError(f"the file would have {size:,} bytes; the limit is {limit:,}")


def _page(text: str, number: int, length: int) -> str:
    """Whole lines, up to the one that passes `length`."""
    starts = [0]
    while 0 < (end := text.find("\n", starts[-1] + length) + 1) < len(text):
        starts.append(end)
    if not 1 <= number <= len(starts):
        raise ValueError(f"the pages are 1 to {len(starts)}")
    page = text[starts[number - 1] : [*starts, len(text)][number]]
    return f"{page.rstrip()}\n(page {number} of {len(starts)})" if len(starts) > 1 else page
