"""All that a pod is sent: the body of its create call, and then the runner's code."""

import base64
import hashlib
import io
import json
import os
import threading
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

from cachetools import cached

from trainsmith.config import RunConfig, RunpodConfig
from trainsmith.engine.prime_rl import IMAGE
from trainsmith.errors import UsageError
from trainsmith.models.loading import BUNDLED, is_bundled, locate
from trainsmith.runner import supervisor
from trainsmith.runner.admission import Admission

PORT = 8777
PROXY_VARIABLE = "TRAINSMITH_RUNPOD_PROXY"
_PROXY = "https://{pod}-{port}.proxy.runpod.net"
# prime-rl's image has every other library that the runner imports.
_PACKAGES = ("trainsmith", "structlog", "tenacity")
# One word in one pair of quotes, with nothing for a shell to expand, however Runpod splits it.
_START = (
    "python -c \"exec(__import__('zlib').decompress(__import__('base64').b64decode("
    f"__import__('os').environ['{supervisor.CODE_VARIABLE}'])))\""
)


def pod_url(pod_id: str) -> str:
    """The URL of a pod's runner, behind Runpod's proxy."""
    template = os.environ.get(PROXY_VARIABLE) or _PROXY
    return template.replace("{pod}", pod_id).replace("{port}", str(PORT))


def image_of(terms: RunpodConfig) -> str:
    """The image that pods start from."""
    return terms.image or IMAGE


def check_models(config: RunConfig) -> None:
    """Raise UsageError if a base model is a folder on this machine, which a pod cannot read."""
    for name in config.job.base_models:
        if not is_bundled(name) and (Path(locate(name)).exists() or name.startswith(("/", "."))):
            raise UsageError(
                f"job.base_models: a pod cannot read {name} on this machine; "
                "name a public model on the Hugging Face Hub"
            )


def create_body(
    config: RunConfig, name: str, gpu: str, token: str, deadline: float
) -> dict[str, Any]:
    """The body of the call that creates a pod, whose watchdog first waits until `deadline`."""
    terms, compute = config.runpod, config.compute
    admission = Admission(sandbox=config.sandbox, models=config.job.base_models)
    orders = {
        "deadline": deadline,
        "pause": terms.poll_seconds / 4,
        "bundle": hashlib.sha256(bundle(config.job.base_models)).hexdigest(),
        "arguments": [
            f"--compute={compute.model_dump_json()}",
            f"--rented={admission.model_dump_json()}",
        ],
    }
    source = zlib.compress(Path(supervisor.__file__).read_bytes(), 9)
    # A pool of threads would otherwise size itself to the whole host.
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
    return {
        "name": name,
        "image": image_of(terms),
        "registry": terms.registry or None,
        "gpu": {"id": gpu, "count": compute.gpus, "minCudaVersion": terms.min_cuda},
        "cloud": terms.cloud,
        "dataCenterIds": list(terms.data_centers),
        "disk": terms.disk_gb,
        "ports": [f"{PORT}/http"],
        "args": _START,
        "env": {
            supervisor.CODE_VARIABLE: base64.b64encode(source).decode(),
            supervisor.ORDERS_VARIABLE: json.dumps(orders),
            supervisor.LISTEN_VARIABLE: f"0.0.0.0:{PORT}",
            supervisor.TOKEN_VARIABLE: token,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            **dict.fromkeys(threads, str(compute.threads)),
        },
    }


# A pool orders its pods at once, and each thread would otherwise build its own.
@cached({}, condition=threading.Condition())
def bundle(models: tuple[str, ...]) -> bytes:
    """A zip of the very code that the controller runs. No task family is part of the library."""
    folders = [Path(str(import_module(name).__file__)).parent for name in _PACKAGES]
    files = {path: folder.parent for folder in folders for path in folder.rglob("*.py")}
    for name in filter(is_bundled, models):
        files |= dict.fromkeys((BUNDLED / name).iterdir(), folders[0].parent)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, root in sorted(files.items()):
            # With no dates, so that every worker builds the same bytes.
            entry = zipfile.ZipInfo(path.relative_to(root).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()
