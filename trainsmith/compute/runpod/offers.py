"""What a pod of each wanted GPU type would cost, by Runpod's catalog."""

import time
from dataclasses import dataclass

from trainsmith.compute.runpod.api import runpod_api
from trainsmith.config import RunConfig
from trainsmith.errors import UsageError
from trainsmith.utils.toml import suggestion

_HOURS_A_MONTH = 720


@dataclass(frozen=True)
class Offer:
    """A GPU type and the price of a whole pod of it, with its disk. `stock` is only a hint."""

    gpu: str
    usd_per_hour: float
    stock: str


def disk_rate(config: RunConfig) -> float:
    """The price of a pod's disk, in US dollars an hour."""
    return config.runpod.disk_gb * config.runpod.disk_price / _HOURS_A_MONTH


def pod_rate(config: RunConfig, gpu_price: float) -> float:
    """The price of a pod with its disk, in US dollars an hour, given that of one GPU."""
    return gpu_price * config.compute.gpus + disk_rate(config)


def offers(config: RunConfig) -> list[Offer]:
    """The wanted GPU types that may be bought, in the user's order but with those in stock first.

    A type with no price is never bought.
    """
    terms, since = config.runpod, time.time() - config.runpod.poll_seconds
    types = runpod_api().gpu_types(since, config.compute.gpus, terms.cloud, terms.min_cuda)
    catalog = {kind.id: kind for kind in types}
    found, reasons = [], []
    for name in dict.fromkeys(terms.gpu_types):
        if name not in catalog:
            reasons.append(f"Runpod lists no {name[:60]!r}.{suggestion(name, catalog, 0.4)}")
        elif not (price := catalog[name].price.get(terms.cloud.lower()) or 0) > 0:
            reasons.append(f"{name} has no price in the {terms.cloud} cloud.")
        elif price > terms.max_gpu_price:
            reasons.append(f"{name} costs ${price:.2f} an hour, over runpod.max_gpu_price.")
        else:
            found.append(Offer(name, pod_rate(config, price), catalog[name].availability or "NONE"))
    if not found:
        raise UsageError(f"runpod.gpu_types: {' '.join(reasons)}")
    return sorted(found, key=lambda offer: offer.stock == "NONE")
