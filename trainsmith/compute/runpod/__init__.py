"""Pods rented from Runpod. docs/cloud.md says how none is left billing."""
