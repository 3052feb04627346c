import pytest

from tests.conformance.proxy import Proxy
from tests.conformance.skyrl import running
from tests.support.loopback import serving, tinker_variables


@pytest.fixture(scope="session", autouse=True)
def proxy(_own_state_only, tmp_path_factory):
    with running(tmp_path_factory.mktemp("skyrl"), "nano-agent") as upstream:
        proxy = Proxy(upstream)
        with serving(proxy.app) as url, pytest.MonkeyPatch.context() as patch:
            for name, value in tinker_variables(url).items():
                patch.setenv(name, value)
            yield proxy
