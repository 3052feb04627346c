import pytest

from benchmarks.loopback import serving, tinker_variables
from tests.conformance.proxy import Proxy
from tests.conformance.skyrl import running


@pytest.fixture(scope="session", autouse=True)
def proxy(_own_state_only, tmp_path_factory):
    with running(tmp_path_factory.mktemp("skyrl"), "nano-agent") as upstream:
        proxy = Proxy(upstream)
        with serving(proxy.app) as url, pytest.MonkeyPatch.context() as patch:
            for name, value in tinker_variables(url).items():
                patch.setenv(name, value)
            yield proxy
