"""Test runs that change no file which was there before. docs/protection.md states the promise."""
