"""The agent's side of an episode: its opening, its workspace and tools, and its turns."""
