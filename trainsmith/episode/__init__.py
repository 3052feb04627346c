"""One episode, from the agent's first turn to its reward."""
