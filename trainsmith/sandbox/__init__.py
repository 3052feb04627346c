"""Confines agent-written code. docs/security.md says what each layer stops.

`host` and `session` run outside; `zygote` forks each confined process.
"""
