"""The agent's model on Tinker. Start at `policy.py`."""
