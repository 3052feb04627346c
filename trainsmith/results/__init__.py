"""Reads what a run produced."""
