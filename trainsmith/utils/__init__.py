"""Helpers that know nothing of training: keys, logs, processes, seeds and text."""
