"""The prime-rl engine. docs/prime-rl.md says how the parts fit."""
