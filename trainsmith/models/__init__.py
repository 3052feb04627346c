"""Loads a model, formats its prompts and samples from it. The folders here are bundled models."""
