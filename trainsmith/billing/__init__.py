"""All money: price the worst case, reserve it, settle the real cost, and report the spend."""
