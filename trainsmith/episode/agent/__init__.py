"""The agent's side of an episode: its prompt, its workspace and tools, and its turns."""
