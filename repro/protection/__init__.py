"""Test runs that change no file which was there before. docs/reference/protection.md states the promise."""
