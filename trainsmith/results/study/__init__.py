"""Runs that use an agent and leave it as it is: `eval`, `teach` and `baseline`."""
