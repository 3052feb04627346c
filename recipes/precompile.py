"""Writes the bytecode of what a run imports, which is under half of what is installed.

The first run would otherwise compile it, and so would every run under PYTHONDONTWRITEBYTECODE.
"""

import compileall
import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

OURS = ("trainsmith", "families", "activities", "workflows", "workers", "trainsmith_cli")
# Two lists that share little and take about as long.
MODELS = (
    "trainsmith.policy.local",
    "trainsmith.engine.builtin",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
    "transformers.models.qwen3.modeling_qwen3",
)
OTHERS = (
    "trainsmith.sandbox.guest.serving",
    "verifiers.envs.tool_env",
    "workers.supervisor",
    "workers.workflow_setup",
    "trainsmith.runner.server",
    "trainsmith.policy.tinker.session",
    "trainsmith_cli.main",
    "trainsmith_cli.mcp.server",
)


def import_all(names: tuple[str, ...]) -> None:
    """Import the modules, for the bytecode that this leaves."""
    sys.dont_write_bytecode = False
    gc.disable()
    for name in names:
        import_module(name)


def main() -> None:
    """Compile all of our code, and what it imports."""
    for folder in OURS:
        compileall.compile_dir(folder, quiet=1)
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(import_all, (MODELS, OTHERS)))


if __name__ == "__main__":
    main()
