"""Recipes that build the package data. They are not part of the wheel."""
