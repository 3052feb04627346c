"""Process entry points and the embedded Temporal server."""
