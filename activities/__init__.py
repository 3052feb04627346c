"""Temporal activities: one thin module per task queue."""
