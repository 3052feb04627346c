"""Data tasks."""
