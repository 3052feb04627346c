"""Trains a job with prime-rl, and samples with its vLLM, while the job's code stays in the sandbox.

All that depends on prime-rl's version is in this folder. `engine` writes each stage's config with
`render`, and runs it through `commands`. `monitor` follows the run by its `outputs`, and `weights`
hands the model over and takes it back. For `sft`, `packs` writes the rows. `rl` loads `shim` as its
environment, and `relay` passes the shim's messages to the sandbox. `sampler` serves the eval.
`pacer` chooses which checkpoints prime-rl saves, and `resume` which one it goes on from.

The shim's rewards equal those of the job loaded directly, with two exceptions. verifiers lets a
function named `reward` replace the weighted sum, and trainsmith keeps the sum. It also takes an
empty reply for an error, and trainsmith scores it.
"""

# The code of v0.8.0, whose own tag has a lock file that its image cannot be built from.
VERSION = "v0.7.1.dev102"
IMAGE = f"ghcr.io/primeintellect-ai/prime-rl:{VERSION}"
