"""`trainsmith runner`, and the pools that take turns with it."""

import httpx
import pytest

from tests.support.command import started
from tests.support.workers import events
from trainsmith.compute import address
from trainsmith.compute.self_hosted import SelfHostedRunners
from trainsmith.config import ComputeConfig
from trainsmith.errors import PodDidNotStart, never_interrupt

TOKEN = "dummy-runner-0123456789"


def test_it_is_one_pools_pod_at_a_time_and_forgets_the_last_ones_token(home):
    def boot(name, owner, token=TOKEN):
        config = ComputeConfig(boot_seconds=0.1)
        SelfHostedRunners((url,), token).boot(home.store, name, config, owner, never_interrupt)
        return address(home.store, name).read().token

    def health(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{url}/health", headers=headers, trust_env=False).status_code

    with started(home.path, "runner", "--listen=0", TRAINSMITH_RUNNER_TOKEN=TOKEN) as runner:
        runner.wait_until(lambda: events(runner, "runner_started"))
        url = "http://{host}:{port}".format(**events(runner, "runner_started")[0])
        assert httpx.get(f"{url}/live", trust_env=False).status_code == 200
        with pytest.raises(PodDidNotStart):
            boot("pod-a", "first", token="another-token-0123456789")
        first = boot("pod-a", "first")
        assert (boot("pod-a", "first"), health(first), health(TOKEN)) == (first, 200, 401)
        with pytest.raises(PodDidNotStart, match="it is in this pool already"):
            boot("pod-b", "first")
        with pytest.raises(PodDidNotStart, match="another pool is using it"):
            boot("pod-b", "second")
        SelfHostedRunners((url,), TOKEN).delete(home.store, "pod-a")
        assert (health(boot("pod-b", "second")), health(first)) == (200, 401)
