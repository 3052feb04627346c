"""A training job: its config, its rows, and the files that its task gives it."""
