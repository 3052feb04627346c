"""A family of the user's own: from a Python file, or from a file of questions."""
