"""`export --push`, through the real client, to a stand-in for the Hub."""

import json

import pytest
from aiohttp import web
from huggingface_hub import constants

from tests.support.loopback import serving
from tests.support.steps import Stepper
from trainsmith_cli.main import main

TOKEN = "hf_" + "x" * 34


class FakeHub:
    def __init__(self):
        self.private, self.files, self.refuse = None, [], False
        self.app = web.Application(client_max_size=2**26)
        self.app.router.add_route("*", "/api/{route:.+}", self._handle)

    async def _handle(self, request):
        route, origin = request.match_info["route"], request.url.origin()
        if self.refuse:
            return web.json_response(
                {"error": f"bad {request.headers['Authorization']}"}, status=401
            )
        if route == "repos/create":
            wanted = await request.json()
            if self.private is None:
                self.private = wanted.get("private", wanted.get("visibility") == "private")
            return web.json_response({"url": f"{origin}/me/agent"})
        if "/preupload/" in route:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            files = [{"path": file["path"], **plain} for file in (await request.json())["files"]]
            return web.json_response({"files": files})
        if "/commit/" in route:
            lines = map(json.loads, (await request.text()).splitlines())
            self.files += [line["value"]["path"] for line in lines if line["key"] == "file"]
            return web.json_response({"commitUrl": f"{origin}/me/agent/commit/1", "commitOid": "1"})
        return web.json_response({"id": "me/agent", "private": self.private})


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    Stepper(home)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    hub = FakeHub()
    with serving(hub.app) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        yield hub


def test_a_push_is_private_unless_asked(hub):
    assert main(["export", "a", "--push", "me/agent"]) == 0
    assert hub.private
    assert {"README.md", "adapter_config.json", "adapter_model.safetensors"} < set(hub.files)


def test_a_public_repository_needs_the_flag(hub, capsys):
    hub.private = False
    assert (main(["export", "a", "--push", "me/agent"]), hub.files) == (2, [])
    assert "add --public" in capsys.readouterr().err
    assert main(["export", "a", "again", "--push", "me/agent", "--public"]) == 0
    assert hub.files


def test_a_failed_push_leaves_the_export(hub, tmp_path, capsys):
    hub.refuse = True
    assert main(["export", "a", "--push", "me/agent"]) == 1
    error = capsys.readouterr().err
    assert ("401" in error, TOKEN in error) == (True, False)
    assert (tmp_path / "a-0" / "README.md").exists()


def test_what_cannot_be_pushed_is_refused_before_the_export(hub, tmp_path, monkeypatch, capsys):
    assert main(["export", "a", "--push", "not a/repo/id"]) == 2
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "none"))
    assert main(["export", "a", "--push", "me/agent"]) == 2
    assert "set HF_TOKEN" in capsys.readouterr().err
    assert not (tmp_path / "a-0").exists()
