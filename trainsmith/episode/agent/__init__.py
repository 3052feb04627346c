"""The agent's side of an episode: its briefing, its workspace and tools, and its turns."""
