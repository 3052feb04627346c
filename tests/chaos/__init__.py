"""Real nano runs under injected faults, held to undisturbed runs of the same seed."""
