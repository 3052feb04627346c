import os
import subprocess
import sys
import zipfile
from pathlib import Path

from benchmarks.example_jobs import EXAMPLES

ROOT = Path(__file__).parents[2]


def test_the_wheel_alone_has_all_that_a_job_needs(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={tmp_path}",
    ]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    code = f"""
import trainsmith.job, trainsmith.models, trainsmith_cli.main
assert trainsmith.__file__.startswith({str(tmp_path)!r})
assert trainsmith.job.template_files()
trainsmith.models.load_model("nano-agent")
exit(trainsmith_cli.main.main(["train", {str(EXAMPLES / "multi_hop")!r}, "--family=multi_hop"]))
"""
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, check=True)
