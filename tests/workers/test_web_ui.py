"""What a web page can get from the embedded server's HTTP ports."""

import subprocess
import sys
import uuid

import httpx
import psutil
import pytest
from temporalio.client import WorkflowExecutionStatus

from tests.support.waiting import eventually
from trainsmith.utils.processes import python_module

API = "/api/v1/namespaces"


def ask(url, method="GET", **options):
    return httpx.request(method, url, trust_env=False, timeout=60, **options)


def port_of(url):
    return int(url.rpartition(":")[2])


def listeners(process):
    found = process.net_connections("tcp")
    return [each.laddr for each in found if each.status == psutil.CONN_LISTEN]


def other_ports(server):
    """All that the program listens on, but for gRPC's well-known port."""
    for own in map(listeners, psutil.Process().children()):
        if (grpc := ("127.0.0.1", port_of(server.address))) in own:
            return [f"http://{host}:{port}" for host, port in own if (host, port) != grpc]


def answers(urls, **options):
    """Of those that speak HTTP/1."""
    found = []
    for url in urls:
        try:
            found.append(ask(url + API, **options))
        except httpx.TransportError:
            continue
    return found


@pytest.fixture(autouse=True)
async def _ui_is_up(server):
    await eventually(lambda: ask(server.ui + API).is_success)


@pytest.mark.parametrize("host", ["127.0.0.1:{}", "localhost:{}", "LOCALHOST", "[::1]:9000"])
def test_the_ui_answers_to_loopbacks_names(server, host):
    reply = ask(server.ui + API, headers={"Host": host.format(port_of(server.ui))})
    assert "default" in {each["namespaceInfo"]["name"] for each in reply.json()["namespaces"]}


@pytest.mark.parametrize(
    "host", ["page.test:{}", "localhost.page.test", "127.0.0.1.page.test:{}", "0.0.0.0:{}", ""]
)
@pytest.mark.parametrize("path", ["/", API])
def test_the_ui_refuses_any_other_host(server, host, path):
    headers = {"Host": host.format(port_of(server.ui))}
    assert ask(server.ui + path, headers=headers).status_code == 403


async def test_only_the_uis_own_pages_may_write(server, client):
    handle = await client.start_workflow("OuterLoop", id=uuid.uuid4().hex, task_queue="nobody")
    # A page on another port of this host is sent the same cookies.
    token = ask(server.ui + API).cookies["_csrf"]

    def terminate(origin):
        headers = {"Origin": origin, "Cookie": f"_csrf={token}", "X-CSRF-Token": token}
        url = f"{server.ui}{API}/default/workflows/{handle.id}/terminate"
        return ask(url, "POST", headers=headers, json={"reason": "a test"}).status_code

    for origin in ("http://page.test", "http://127.0.0.1:1", "null"):
        assert terminate(origin) == 403
    assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    assert terminate(server.ui) == 200
    assert (await handle.describe()).status == WorkflowExecutionStatus.TERMINATED


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere loopback has one address")
@pytest.mark.parametrize("headers", [{"Host": "page.test"}, {"Origin": "http://page.test"}])
def test_no_port_that_a_page_can_find_serves_the_api(server, headers):
    findable = [url for url in other_ports(server) if url.startswith("http://127.0.0.1:")]
    replies = answers(findable, headers=headers)
    # The HTTP API, and the metrics.
    assert sorted(reply.status_code for reply in replies) == [403, 404]


async def test_a_restart_keeps_the_uis_address_and_a_stop_frees_it(server):
    url = server.ui
    server.stop()
    with pytest.raises(httpx.ConnectError):
        ask(url)
    for _ in range(2):
        await server.start()
        await eventually(lambda: ask(url + API).is_success)
    assert ask(url, headers={"Host": "page.test"}).status_code == 403


async def test_the_gate_runs_as_a_program_as_it_does_in_compose(server):
    command = python_module("workers.web_ui", "127.0.0.1:0", server.ui.removeprefix("http://"))
    with psutil.Popen(command, stderr=subprocess.PIPE) as gate:
        try:
            [(host, port)] = await eventually(lambda: listeners(gate), 60)
            url = f"http://{host}:{port}{API}"
            assert ask(url).is_success
            assert ask(url, "POST", content=iter([b"{}"])).status_code == 411
            server.stop()
            assert ask(url).status_code == 502
            assert ask(url, headers={"Host": "page.test"}).status_code == 403
        finally:
            gate.kill()
            await server.start()
        assert gate.stderr.read() == b""
