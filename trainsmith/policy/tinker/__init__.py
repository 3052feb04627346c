"""The agent's model on Tinker."""
