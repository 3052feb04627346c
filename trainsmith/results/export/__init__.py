"""Writes what a run produced in forms that other programs read."""
