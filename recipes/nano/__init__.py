"""Builds the three nano models: `python -m recipes.nano`. See docs/agents.md."""

FAMILIES = ("calc_chain", "multi_hop", "string_pipeline", "ledger", "dispatch", "triage")
VARIANTS = 16
