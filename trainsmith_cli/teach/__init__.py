"""Commands that teach a small model a task."""
