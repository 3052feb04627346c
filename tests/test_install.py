"""Set-up takes its packages from where the user has told pip to."""

import subprocess

import pytest

from recipes import install

# As `pip config list` prints it, which is in the order of the alphabet.
LISTING = r""":env:.config-file='/pip.conf'
:env:.extra-index-url='http://127.0.0.1:9/variable'
download.proxy='http://127.0.0.1:9'
global.find-links='\n/one\n/two'
global.index-url='http://127.0.0.1:9/global'
install.constraint='theirs.txt'
install.extra-index-url='http://127.0.0.1:9/file'
install.index-url='http://127.0.0.1:9/install?a=b'
"""


@pytest.fixture
def installs(monkeypatch):
    """The installer, the package and the variables of each command that would have run."""

    def ran(listing, uv_status=0):
        found = []

        def run(command, env=None):
            found.append((command[2], command[-1], env))
            return subprocess.CompletedProcess(command, uv_status if command[2] == "uv" else 0)

        monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: listing)
        monkeypatch.setattr(subprocess, "run", run)
        assert install.main(["wanted"]) == 0
        return found

    return ran


def test_uv_gets_pips_settings_in_pips_order_of_precedence(installs):
    first, (installer, package, variables) = installs(LISTING)
    assert (first, installer, package) == (("pip", "uv", None), "uv", "wanted")
    assert variables["UV_INDEX_URL"] == "http://127.0.0.1:9/install?a=b"
    assert variables["UV_EXTRA_INDEX_URL"] == "http://127.0.0.1:9/variable"
    assert variables["UV_FIND_LINKS"] == "/one,/two"
    assert variables["UV_CONSTRAINT"] == "constraints.txt theirs.txt"


@pytest.mark.parametrize("setting", ["global.proxy='http://127.0.0.1:9'", ":env:.no-index='1'"])
def test_pip_installs_if_uv_would_ignore_a_setting(installs, setting):
    assert installs(LISTING + setting) == [("pip", "wanted", None)]


def test_pip_installs_if_uv_fails(installs):
    assert installs(LISTING, uv_status=2)[-1] == ("pip", "wanted", None)
