"""Recipes that set up `.venv` and build the package data. They are not part of the wheel."""
