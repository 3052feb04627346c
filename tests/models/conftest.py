import pytest

from trainsmith.engine.builtin import BuiltinEngine


@pytest.fixture(scope="session")
def engine(sandbox):
    return BuiltinEngine(sandbox)
