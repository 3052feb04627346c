"""Trains a job with prime-rl, while the job's code stays in the sandbox.

`engine` writes prime-rl's config with `render`, and starts it under `subreaper`. prime-rl loads
`shim` as its environment, and `relay` passes the shim's messages to the sandbox. `monitor` follows
the run, and `weights` loads its result.
"""
