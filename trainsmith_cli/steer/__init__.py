"""Commands that stop a run, go on with it or delete it."""
