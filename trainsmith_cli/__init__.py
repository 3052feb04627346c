"""The `trainsmith` command."""
