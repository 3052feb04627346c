from tests.support.policy_contract import PolicyContract


class TestTinkerPolicy(PolicyContract):
    pass
