"""No modules import each other in a cycle, not even inside functions.

import-linter's `acyclic_siblings` misses a cycle through a package's own `__init__.py`.
"""

import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp


def find_cycle(*packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_package_has_an_import_cycle():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    assert find_cycle(*project["tool"]["importlinter"]["root_packages"]) == []


def test_a_cycle_through_a_function_and_an_init_file_is_found(tmp_path, monkeypatch):
    (package := tmp_path / "planted").mkdir()
    (package / "__init__.py").write_text("def make():\n    import planted.part\n")
    (package / "part.py").write_text("from planted import make\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_cycle("planted")) == {"planted", "planted.part"}
