"""Trains the agent: sets up a run, plans each step, makes its update and keeps checkpoints."""
