"""Checking a whole target, by the rules of `check/` and by its own parser."""
