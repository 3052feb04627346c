"""The workflows that boot, lease and delete pods."""
