"""Commands that show a run's results. They change nothing."""
