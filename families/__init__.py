"""Task families: one module each, registered through the `trainsmith.families` entry point."""
