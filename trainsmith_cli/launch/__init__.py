"""What the commands that start a workflow share."""
