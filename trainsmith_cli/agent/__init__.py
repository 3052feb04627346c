"""Commands that train an agent, compare it with others and export it."""
