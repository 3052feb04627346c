import pytest

from tests.support.policies import policy_maker
from tests.support.policy_contract import PolicyContract


class TestOnSkyRL(PolicyContract):
    @pytest.fixture
    def new_policy(self, home):
        return policy_maker(home.store, {"agent.policy": "tinker"})
