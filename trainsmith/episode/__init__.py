"""One episode, from the agent's first turn to its reward.

Its five stops are `agent.turns`, `validate`, `train`, `evaluate` and `grade`. workflows/episode.py
reaches them in that order, each through one activity. Each returns its stored result, or else
computes and stores it. With several `rounds`, the first four repeat, with `feedback` in between.
"""
