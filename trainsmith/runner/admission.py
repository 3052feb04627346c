"""The checks that a rented pod must pass before it is given a job."""

from importlib.util import find_spec

from trainsmith.config import ComputeConfig, SandboxConfig
from trainsmith.errors import PodDidNotStart
from trainsmith.models.loading import load_chat, load_model, pick_device
from trainsmith.sandbox.host import self_test
from trainsmith.types import Frozen


class Admission(Frozen):
    """What a rented pod is checked against. `models` are the only ones that it will load."""

    sandbox: SandboxConfig
    models: tuple[str, ...]


def admit(admission: Admission, compute: ComputeConfig) -> None:
    """Check this pod's sandbox and GPUs, and download its models.

    Raises an error if it is unfit.
    """
    self_test(admission.sandbox)
    if pick_device(compute.device) != "cpu":
        check_gpus(compute.gpus)
    if compute.engine == "builtin" and find_spec("peft") is None:
        raise PodDidNotStart("the built-in engine needs peft, which deploy/pod.Dockerfile adds")
    # Downloaded now, so that a host with a bad network fails its boot and not a job.
    for name in admission.models:
        load_chat(name)
        load_model(name)


def check_gpus(wanted: int) -> list[str]:
    """Check that `wanted` GPUs multiply correctly in bfloat16, and return their names."""
    import torch

    if (found := torch.cuda.device_count()) < wanted:
        raise PodDidNotStart(f"compute.gpus is {wanted}, but torch finds {found}")
    matrix = torch.randint(-2, 3, (512, 512), generator=torch.Generator().manual_seed(0)).float()
    for gpu in range(wanted):
        there = matrix.to(f"cuda:{gpu}", torch.bfloat16)
        if not torch.allclose((there @ there).float().cpu(), matrix @ matrix, rtol=0.02, atol=2):
            raise PodDidNotStart(f"GPU {gpu} multiplies matrices wrongly")
    return [torch.cuda.get_device_name(gpu) for gpu in range(wanted)]
