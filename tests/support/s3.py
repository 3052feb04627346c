"""A real S3 server on loopback: SeaweedFS, from PATH or else installed once from conda-forge."""

import asyncio
import json
import random
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from tests.support.loopback import DUMMY_S3_KEYS
from trainsmith.utils.processes import log_tail, start_child
from workers.binary import cache_folder, conda_forge_program

BUCKET = "trainsmith"


def weed():
    if on_path := shutil.which("weed"):
        return on_path
    (program := cache_folder() / "weed").parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{program}.lock"), tempfile.TemporaryDirectory(dir=program.parent) as draft:
        if not program.exists():
            asyncio.run(conda_forge_program("seaweedfs", "weed", Path(draft))).replace(program)
    return str(program)


def free_ports():
    """It takes four, and each of those plus 10,000."""
    while True:
        ports = random.SystemRandom().sample(range(11_000, 20_000), 4)
        with suppress(OSError), ExitStack() as held:
            for port in (*ports, *(port + 10_000 for port in ports)):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return ports


@contextmanager
def seaweedfs(folder):
    keys = dict(zip(("accessKey", "secretKey"), DUMMY_S3_KEYS, strict=True))
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(("master", "volume", "filer", "s3"), free_ports(), strict=True))
    command = [weed(), "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    command += [f"-{part}.port={port}" for part, port in ports.items()]
    server = start_child(command, folder / "weed.log", cwd=folder)
    url = f"http://127.0.0.1:{ports['s3']}"
    client = boto3.client("s3", endpoint_url=url, config=Config(retries={"max_attempts": 0}))
    try:
        deadline = time.monotonic() + 90
        while not takes_a_put(client):
            assert server.poll() is None and time.monotonic() < deadline, log_tail(
                folder / "weed.log"
            )
            time.sleep(0.3)
        yield url
    finally:
        # It takes long to heed SIGTERM.
        server.kill()
        server.wait()


def takes_a_put(client):
    with suppress(BotoCoreError, ClientError):
        client.create_bucket(Bucket=BUCKET)
    with suppress(BotoCoreError, ClientError):
        return client.put_object(Bucket=BUCKET, Key="ready", Body=b".")
    return False
