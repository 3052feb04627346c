"""Speed and cost, each figure beside its baseline. docs/performance.md has the methods."""
