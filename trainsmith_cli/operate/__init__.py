"""Commands for whoever runs the Temporal server and the workers."""
