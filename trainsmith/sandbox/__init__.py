"""Confines agent-written code. docs/sandbox.md says what each layer stops.

`host` and `session` run outside; `zygote` forks each confined process.
"""
