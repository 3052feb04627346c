import pytest

from tests.support.policies import fake_tinker, policy_maker


@pytest.fixture
def tinker_fake(tmp_path):
    with fake_tinker(tmp_path / "fake") as fake:
        yield fake


@pytest.fixture
def new_policy(tinker_fake, home):
    return policy_maker(home.store, {"agent.policy": "tinker"})
