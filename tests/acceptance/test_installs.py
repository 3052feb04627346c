"""A new environment outside the checkout, into which pip resolves and installs everything."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.command import environment

ROOT = Path(__file__).parents[2]
SMALL = ("steps=1", "tasks.per_step=1", "tasks.group_size=4", "eval.items=20")


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_finishes_a_step(tmp_path, source):
    def run(*command):
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment(tmp_path / "home"),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
        (wanted,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "venv", with_pip=True)
    python, program = (tmp_path / "venv/bin" / name for name in ("python", "trainsmith"))
    run(python, "-m", "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", wanted)
    assert str(tmp_path) in run(python, "-c", "import trainsmith; print(trainsmith.__file__)")

    assert "finished, 1 of 1 steps done" in run(program, "run", *(f"--set={s}" for s in SMALL))
    episodes = map(json.loads, run(program, "episodes", "nano", "--json").splitlines())
    assert "trained" in {episode["outcome"] for episode in episodes}
    assert "Plotly.newPlot" in (tmp_path / "home/reports/nano.html").read_text()
    # How long it takes is for `benchmarks.report` to say.
    loaded = "import sys, trainsmith_cli.main as m; m.main(['--help']); print(*sys.modules)"
    assert not {"pydantic", "temporalio", "torch"} & set(run(python, "-c", loaded).split())
    assert "Train an agent" in run(program, "--help")
