"""Chooses the engine that a pod's settings name."""

from trainsmith.config import ComputeConfig
from trainsmith.engine import Engine
from trainsmith.sandbox.host import Sandbox


def make_engine(sandbox: Sandbox, compute: ComputeConfig) -> Engine:
    """Build the engine that `compute.engine` names. This imports torch, which takes seconds."""
    if compute.engine == "prime-rl":
        from trainsmith.engine.prime_rl.engine import PrimeRlEngine

        return PrimeRlEngine(sandbox, compute)
    from trainsmith.engine.builtin import BuiltinEngine

    return BuiltinEngine(sandbox, compute)
