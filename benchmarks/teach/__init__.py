"""`teach sft` beside the simple ways to do the same."""
