"""Rebuilds tests/stored/9fa07f4 by running that commit: `python -m tests.stored.record_9fa07f4`.

local.zip is a home with the finished run `nano`, and the run `killed`, which got SIGKILL in
mid-step. paid.zip has the run `paid`, killed in the same way while it rented the pods in pods.json.
"""

import asyncio
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.stored.homes import OLD, STAND_IN
from tests.stored.record import record_run
from tests.support.command import started
from tests.support.fake_runpod import A40, A6000, fake_runpod
from tests.support.renting import RENTED, as_flags
from workers.connection import connect

SMALL = {"seed": 1, "steps": 1, "tasks.per_step": 1, "tasks.variants": 1, "agent.lora_rank": 2}
KILLED = SMALL | {"tasks.group_size": 4, "eval.items": 10, "compute.pods": 1}
PAID = RENTED | SMALL | {"tasks.group_size": 3, "compute.pods": 2, "runpod.eval_seconds": 60}


def in_mid_step(home, name, scored):
    """Whether so many jobs have a score, another is in training, and none waits for its score."""
    began, trained, finished = (
        len(list(home.glob(f"store/runs/{name}/steps/*/*/{record}.json")))
        for record in ("training-began", "training", "score")
    )
    return began > trained == finished >= scored


def record_local(home):
    record_run(home, OLD)
    with started(home, "run", "--name=killed", *as_flags(KILLED)) as command:
        command.wait_until(lambda: in_mid_step(home, "killed", scored=2))
        command.kill_all()
    pack(home, OLD / "local.zip", "http://127.0.0.1:9")


def record_paid(home):
    with fake_runpod(home.with_name("runpod"), real=True) as runpod:
        # A few dear seconds give it spend that is settled. The pods that it leaves must be cheap,
        # since they bill from now until whenever the test runs.
        runpod.prices = {A40: 900, A6000: 1000}
        with started(home, "run", "--name=paid", *as_flags(PAID)) as command:
            command.wait_until(lambda: runpod.bill() > 3)
            command.process.send_signal(signal.SIGINT)
            command.finish(status=130)
        runpod.prices = {A40: 0.4, A6000: 0.5}
        with started(home, "resume", "paid") as command:
            command.wait_until(lambda: in_mid_step(home, "paid", scored=1))
            command.process.suspend()
            asyncio.run(delete_the_schedule(home))
            command.kill_all()
        pods = [
            {"id": pod.id, "name": pod.body["name"], "cost": pod.cost, "created": pod.created}
            | {"disk": pod.body["disk"]}
            for pod in runpod.existing
        ]
    (OLD / "pods.json").write_text(json.dumps(pods, indent=1) + "\n")
    pack(home, OLD / "paid.zip", STAND_IN)


async def delete_the_schedule(home):
    """The server would go through every reaping that it has missed, ever more as years pass."""
    address = json.loads((home / "temporal/embedded.json").read_text())["address"]
    await (await connect(address)).get_schedule_handle("pod-reaper").delete()
    await asyncio.sleep(1)


def pack(home, archive, new_address):
    """The store and Temporal's database, with no name, path or port of this machine."""
    host = re.escape(socket.gethostname())
    paths = map(re.escape, (str(home.parent), sys.prefix, sysconfig.get_path("stdlib")))
    # A host's name may be a short word, so it is matched as in the names of workers and queues.
    pattern = re.compile("|".join([f"(?<=@){host}", f"{host}(?=:[0-9a-f]{{8}}-)", *paths]).encode())
    blank_out(database := home / "temporal/temporal.db", pattern)
    files = [database, *home.glob("pods/*/process.json"), *home.glob("store/**/*")]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as packed:
        for path in sorted(filter(Path.is_file, files)):
            data = path.read_bytes()
            if path.suffix == ".json":
                data = anonymous(data.decode(), new_address).encode()
            assert path.suffix == ".safetensors" or not pattern.search(data), path
            packed.writestr(path.relative_to(home).as_posix(), data)


def anonymous(record, new_address):
    """A record that is edited loses its checksum."""
    edited = re.sub(r"http://127\.0\.0\.1:\d+", new_address, record)
    edited = edited.replace(f'"host": "{socket.gethostname()}"', '"host": "host"')
    return record if edited == record else re.sub(r', "checksum": "\w+"', "", edited)


def blank_out(database, pattern):
    """With as many bytes, since the server's records give the length of each string."""

    def blank(value):
        if isinstance(value, str):
            return blank(value.encode()).decode()
        if isinstance(value, bytes):
            return pattern.sub(lambda found: b"x" * len(found[0]), value)
        return value

    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.create_function("blank", 1, blank)
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            # Full-text indexes are kept up by triggers.
            for _, column, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
                if "_fts_" not in table:
                    changed = f'"{column}" = blank("{column}")'
                    db.execute(f"UPDATE {table} SET {changed} WHERE NOT {changed}")
        db.execute("DELETE FROM cluster_membership")
        db.execute("PRAGMA journal_mode = DELETE")
        db.execute("VACUUM")


if __name__ == "__main__":
    OLD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (code := folder / "code").mkdir()
        tree = subprocess.check_output(["git", "archive", OLD.name])
        subprocess.run(["tar", "-x", "-C", code], input=tree, check=True)
        os.environ["PYTHONPATH"] = str(code)
        # `python -m` would prefer the code in this folder.
        os.chdir(code)
        record_local(folder / "local")
        record_paid(folder / "paid")
