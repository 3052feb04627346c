"""Speed and cost, each figure beside its baseline. docs/results.md has the methods."""
