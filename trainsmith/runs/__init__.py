"""A run as it lies in the store, and the messages that its workflows pass."""
