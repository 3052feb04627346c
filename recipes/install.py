"""Installs its arguments in this environment, as `pip install` would, in a quarter of the time.

uv does the work. It reads none of pip's settings, so they are passed on. Where one has no
counterpart, or uv fails, pip does the work. This runs before anything is installed.
"""

import ast
import os
import subprocess
import sys
from collections.abc import Mapping

PIP = (sys.executable, "-m", "pip")
PINNED = ("--quiet", "--constraint", "constraints.txt")
# As variables, since an index's URL may hold a password. Each with the separator of its list.
_FOR_UV = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "timeout": ("UV_HTTP_TIMEOUT", " "),
    "default-timeout": ("UV_HTTP_TIMEOUT", " "),
    "constraint": ("UV_CONSTRAINT", " "),
}
# These change neither what is installed nor where it comes from.
_HARMLESS = {
    *("disable-pip-version-check", "require-virtualenv", "root-user-action", "progress-bar"),
    *("quiet", "verbose", "no-color", "no-input", "retries", "cache-dir", "no-cache-dir"),
    *("compile", "break-system-packages", "config-file"),
}


def pip_settings(listing: str) -> dict[str, str]:
    """The settings of `pip install`, from the output of `pip config list`."""
    lines = [line.partition("=") for line in listing.splitlines()]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, _, value in lines
        if key.startswith(section)
    }


def uv_variables(settings: Mapping[str, str]) -> dict[str, str] | None:
    """The variables that make uv follow pip's settings, or None if it cannot."""
    if settings.keys() - _FOR_UV.keys() - _HARMLESS:
        return None
    # Like pip, it then takes the best version on any index, and not the first index's.
    variables = {"UV_INDEX_STRATEGY": "unsafe-best-match", "UV_NO_CONFIG": "1"}
    for key, (name, separator) in _FOR_UV.items():
        if settings.get(key):
            variables[name] = separator.join(settings[key].split())
    return variables | ({"UV_NO_CACHE": "1"} if "no-cache-dir" in settings else {})


def install_with_uv(wanted: list[str]) -> bool:
    """Whether uv could install them."""
    listing = subprocess.check_output([*PIP, "config", "list"], text=True)
    if (variables := uv_variables(pip_settings(listing))) is None:
        return False
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    # Given on the command line, ours would replace the user's.
    constraints = f"constraints.txt {variables.get('UV_CONSTRAINT', '')}".strip()
    environment = os.environ | variables | {"UV_CONSTRAINT": constraints}
    return (
        subprocess.run([*PIP, "install", *PINNED, "uv"]).returncode == 0
        and subprocess.run([*uv, "--quiet", *wanted], env=environment).returncode == 0
    )


def main(wanted: list[str]) -> int:
    """Install them, and return the exit status. `recipes/precompile.py` writes the bytecode."""
    if install_with_uv(wanted):
        return 0
    print("Installing with pip, which takes a few minutes.", flush=True)
    return subprocess.run([*PIP, "install", *PINNED, "--no-compile", *wanted]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
