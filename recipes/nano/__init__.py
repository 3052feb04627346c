"""Builds the three nano models: `python -m recipes.nano`. See docs/nano-models.md."""
