"""One episode, from the agent's first turn to its reward.

Its five stops are `agent.turns`, `validate`, `train`, `evaluate` and `grade`, and
workflows/episode.py calls them in that order. Each returns its stored result, or else computes and
stores it.
"""
