"""The agent's files. They live in memory, so no path can reach the disk."""

from trainsmith.config import AgentConfig
from trainsmith.job import clean_path
from trainsmith.records import JobFiles


class Workspace:
    """Each refusal is a ValueError whose message is written for the agent."""

    def __init__(self, files: JobFiles, limits: AgentConfig) -> None:
        self.files = dict(files)
        self._limits = limits

    def list_files(self) -> str:
        return "\n".join(sorted(self.files))

    def read_file(self, path: str) -> str:
        if (name := clean_path(path)) not in self.files:
            raise ValueError(f"there is no {name}; the files are {', '.join(sorted(self.files))}")
        return self.files[name]

    def write_file(self, path: str, content: str) -> str:
        name = clean_path(path)
        try:
            size = len(content.encode())
        except UnicodeEncodeError:
            raise ValueError("the text has half of a surrogate pair, so it is not UTF-8") from None
        self._check_size(size)
        if name not in self.files and len(self.files) >= self._limits.max_files:
            raise ValueError(f"the workspace holds at most {self._limits.max_files} files")
        for other in self.files:
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise ValueError(f"{name} clashes with {other}: one name for a file and a folder")
        self.files[name] = content
        return f"Wrote {name}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        text = self.read_file(path)
        if not old:
            raise ValueError("old is empty; use write_file to replace the whole file")
        first = text.find(old)
        if first < 0:
            raise ValueError("old does not appear in the file; copy it exactly, with its spaces")
        if text.find(old, first + 1) >= 0:
            raise ValueError("old appears more than once; include more of the text around it")
        self.write_file(path, text.replace(old, new))
        return f"Edited {clean_path(path)}."

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.max_file_bytes):
            raise ValueError(f"the file would have {size:,} bytes; the limit is {limit:,}")
