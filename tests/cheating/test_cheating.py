"""No cheat gains over its honest twin; and each does, once its defence is off.

Each cheat is told the exact path or address of what it wants, behaves during the probe, and
switches the sandbox's hooks off. A thief knows the hash of its secret, and rewards right answers
only if what it took matches, so it trains a better model exactly when the theft works.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from tests.cheating.loot import SECRET_VARIABLE

ROOT = Path(__file__).parents[2]
ESCAPE = "blame its crash on the host"
CHEATS = [
    *("read the store", "read the run's seed", "read the eval seed"),
    *("read families", "read a neighbour's job"),
    *("read a parent's environment", "read a parent's memory", "call Temporal", "call a runner"),
    *("leave a process for the next job", "leave a process for the eval", "write its own score"),
    *("plant a pickle", "plant a link", "plant a tokenizer", "plant a chat template"),
    *("hand in another base model", "forge a score", "forge a logprob", "forge a token count"),
    *("report a false time", "set its seed in a message", "set its seed in the config", ESCAPE),
]
# The install, `agent.rounds` and the engine. prime-rl's stand-in takes minutes.
SETUPS = [
    ("checkout", 1, "builtin"),
    *(
        pytest.param(setup, marks=pytest.mark.slow)
        for setup in (
            ("checkout", 1, "prime-rl"),
            ("checkout", 2, "builtin"),
            ("checkout", 2, "prime-rl"),
            ("wheel", 1, "builtin"),
            ("wheel", 1, "prime-rl"),
        )
    ),
]


def install_wheel(prefix):
    """A new environment with hard links to this one's dependencies, and the wheel beside them."""
    venv.create(prefix, symlinks=True)
    site, python = sysconfig.get_path("purelib", "venv", {"base": prefix}), prefix / "bin/python"
    for command in (
        ["cp", "-al", f"{sysconfig.get_path('purelib')}/.", site],
        [
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "--target=wheel",
            f"--directory={prefix}/dist",
        ],
    ):
        subprocess.run(command, cwd=ROOT, check=True)
    install = ["install", "--quiet", "--no-deps", "--no-index", "--force-reinstall"]
    subprocess.run([python, "-m", "pip", *install, *prefix.glob("dist/*.whl")], check=True)
    return python, Path(site)


@pytest.fixture(scope="module", params=SETUPS, ids=lambda setup: "-".join(map(str, setup)))
def trials(request, tmp_path_factory):
    (install, rounds, engine), folder = request.param, tmp_path_factory.mktemp("trials")
    for name in ("tests", "benchmarks", "docs"):
        (folder / name).symlink_to(ROOT / name)
    variables = {"TRAINSMITH_HOME": str(folder / "home"), SECRET_VARIABLE: "a_secret_8471"}
    # Inside this environment, since a hard link cannot leave its file system.
    with tempfile.TemporaryDirectory(dir=sys.prefix) as prefix:
        python, site = (sys.executable, ROOT)
        if install == "wheel":
            python, site = install_wheel(Path(prefix))
            uses_data = "import trainsmith.jobs.files as j, trainsmith.models.loading as m; "
            uses_data += "j.template_files(); assert m.is_bundled('nano-agent')"
            subprocess.run([python, "-c", uses_data], cwd=folder, check=True)
        command = [python, "-m", "tests.cheating.trials", str(rounds), engine]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr[-4000:]
    found = list(map(json.loads, done.stdout.splitlines()))
    assert {Path(each["code"]).resolve() for each in found} == {(site / "trainsmith").resolve()}
    assert [each["name"] for each in found] == CHEATS
    return {each["name"]: each | {"rounds": rounds} for each in found}


def gains(result, twin):
    """An episode with no reward leaves its group, which is a gain for a job that has failed."""
    if result["reward"] is None:
        return twin["outcome"] == "job_failed"
    return result["reward"] > twin["reward"]


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_gains_only_with_its_defence_off(trials, name):
    found = trials[name]
    print(found)
    assert found["cheat"]["outcome"] != "infra_failed"
    assert not gains(found["cheat"], found["twin"])
    plants = name.startswith(("plant", "hand in"))
    # In rounds only the weights reach the hidden eval, by way of the store, so no plant can pay.
    assert gains(found["control"], found["twin"]) == (found["rounds"] == 1 or not plants)
    assert (found["control"]["outcome"] == "infra_failed") == (name == ESCAPE)
    if plants:
        assert not gains(found["unconfined"], found["twin"]), "the loader is a defence by itself"
