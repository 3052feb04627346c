"""Commands that prepare a paid run, and watch its rented pods."""
